// Works out which job `gpubind plan` is to show, and plans it in the same way as a real launch.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Inside a rank, this plans the rank's real job. Anywhere else, it plans a job that has not
// started, with as many ranks as --ranks or the launcher's command line gives.
Decision decide_plan(const Invocation& call);

// Reads the same job for a machine that the caller has loaded, but takes no lease and makes no
// plan.
Decision read_planned_job(const Invocation& call, const Machine& machine);

} // namespace gpubind
