#include "effects/lease/job_lease.hpp"

#include "core/plan/plan.hpp"
#include "effects/lease/lease.hpp"

namespace gpubind {

bool lease_gpus(Job& job, const Request& request, const Machine& machine,
                const Claimant& claimant) {
  if (claimant.inherits)
    return true;
  if (claimant.starts_ranks ||
      (job.rank && request.cpu_only_ranks.has(static_cast<int>(*job.rank))))
    return false;
  const Lease lease = take_lease(machine, job.gpus.allowed, std::max(1, request.gpus_per_rank),
                                 request.wait && !claimant.pretends, job.remarks);
  if (!claimant.pretends)
    keep_lease_for(claimant.process, lease);
  job.dealt_gpus = job.gpus.devices();
  std::erase(job.dealt_gpus, nullptr);
  job.gpus.allowed = lease.gpus;
  if (job.rank)
    job.forget_other_gpus();
  job.remarks.add(Severity::reason, Code{"leased"}, "leased GPU ", join(lease.gpus, ",", identify));
  return true;
}

} // namespace gpubind
