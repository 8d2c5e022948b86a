#include "job/wrapper.hpp"

#include "job/adapter.hpp"
#include "job/visible.hpp"
#include "planner/team.hpp"

namespace gpubind {

void apply_wrappers_list(Job& job, const Machine& machine, const Environment& environment,
                         const Policy& policy, bool same_in_all) {
  const GpuList jobs_gpus = job.gpus.devices();
  const bool had_one_list = team_of(job).ranks.empty();
  job.environment = environment;
  job.gpus = read_gpu_allowance(machine, environment, policy, job.size, job.remarks);
  job.dealt_gpus.clear();
  if (same_in_all || job.size == 1) {
    for (Task& task : job.tasks)
      task.gpus = job.gpus.devices();
  } else {
    keep_gpus(job, had_one_list ? jobs_gpus : GpuList{});
    // We assume that no other rank has the same GPU only if the list names a single GPU, and the
    // job has one GPU for each rank. Otherwise two ranks might move to the same CPUs, so this rank
    // stays on those that its launcher gave it.
    if (job.has_separate_masks() && (job.dealt_gpus.empty() || job.gpus.allowed.size() != 1))
      keep_cpus(job, "a wrapper has set its GPUs, and other ranks may have the same");
  }
  if (policy.mode == RunMode::safe)
    keep_cpus(job, "a wrapper has chosen its GPUs");
}

} // namespace gpubind
