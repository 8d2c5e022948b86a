// The adapter for srun. It reads from Slurm's variables which CPUs and GPUs the tasks of a job step
// have on this node.
#pragma once

#include "common/rank.hpp"
#include "planner/job.hpp"

namespace gpubind {

// The CPU masks of all the node's tasks, as SLURM_CPU_BIND_LIST gives them.
struct TaskMasks {
  std::vector<CpuSet> masks; // if there are more tasks than masks, the list repeats
  bool automatic = false;    // Slurm chose the masks, without regard to GPUs; the user did not

  [[nodiscard]] const CpuSet& of(LocalRank rank) const {
    return masks[static_cast<size_t>(rank) % masks.size()];
  }
};

// Returns whether srun was given --mem-bind. That ties each task's memory to the CPUs that Slurm
// chose, so the task must stay on them.
bool binds_memory(const Environment& environment);

// Returns nothing if the step is not bound, or if its binding is not a list of CPUs, as with
// `--cpu-bind=map_ldom`, which lists NUMA domains.
std::optional<TaskMasks> read_task_masks(const Environment& environment, const Machine& machine);

// Fills in `job.tasks`. The caller must have set `job.cpus` to the mask that this process
// inherited.
void read_slurm_step(Job& job, const Machine& machine);

// When Slurm hides the other GPUs with a device cgroup, the visible list counts from 0 among the
// job's own: a step that has GPUs 2 and 3 gets the list `0,1`. Normally the driver shows us which
// GPUs the cgroup allows. Where it does not, this function takes their real numbers from
// SLURM_STEP_GPUS or SLURM_JOB_GPUS, and removes the other GPUs from `reachable`.
void apply_slurm_cgroup(std::vector<const Gpu*>& reachable, const Environment& environment,
                        const Vendor& vendor);

} // namespace gpubind
