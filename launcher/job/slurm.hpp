// What Slurm's variables tell about a step's tasks on this node.
#pragma once

#include "common/rank.hpp"
#include "planner/job.hpp"

namespace gpubind {

// SLURM_CPU_BIND_LIST.
struct TaskMasks {
  std::vector<CpuSet> masks; // reused in a cycle when there are more tasks
  bool automatic = false;    // Slurm chose them, knowing nothing of GPUs

  [[nodiscard]] const CpuSet& of(LocalRank rank) const {
    return masks[static_cast<size_t>(rank) % masks.size()];
  }
};

// Whether srun was given --mem-bind, which ties each task's memory to the CPUs that Slurm chose.
bool binds_memory(const Environment& environment);

// Nothing if the step is unbound or is bound in terms other than CPUs.
std::optional<TaskMasks> read_task_masks(const Environment& environment, const Machine& machine);

// Fills in the job's tasks. `job.cpus` comes in as the inherited mask.
void read_slurm_step(Job& job, const Machine& machine);

// Under a device cgroup the visible list counts from 0. Where no driver tells which GPUs those
// are, SLURM_STEP_GPUS does, and `reachable` is cut down to them.
void apply_slurm_cgroup(std::vector<const Gpu*>& reachable, const Environment& environment,
                        const Vendor& vendor);

} // namespace gpubind
