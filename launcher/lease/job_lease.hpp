// `--gpus free` for a whole job.
#pragma once

#include "lease/client.hpp"

namespace gpubind {

// Cuts the job down to GPUs that are leased for it, or fails. The lease is empty if it is left to
// the ranks that the applicant starts.
Lease lease_gpus(Job& job, const Request& request, const Machine& machine,
                 const LeaseRequest& applicant);

} // namespace gpubind
