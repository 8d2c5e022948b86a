// One adapter for each job launcher fills in the job's table of tasks. Each finds the job with
// this process's own CPUs and GPUs in it, and leaves unknown what it cannot know.
#pragma once

#include "job/ancestors.hpp"
#include "planner/job.hpp"
#include "planner/policy.hpp"

#include <sys/types.h>

namespace gpubind {

// What an adapter may go by.
struct Evidence {
  const Machine& machine;
  const Policy& policy;
  const Rank& rank;
  Ancestors& ancestors;
  // The CPUs that an ancestor was given, with any binding of gpubind's own taken off.
  std::function<CpuSet(const Ancestor&)> cpus_of;
};

// The variables in which the vendor's runtime reads a list of GPUs.
std::vector<std::string_view> list_variables(const Vendor& vendor);

// Records that the task keeps its CPUs, and why.
void keep_cpus(Job& job, std::string_view why);

// Records that the launcher has bound each task to a part of `pool`, knowing nothing of GPUs.
// `masks` are those of all the tasks, or empty if they are not known.
void note_default_binding(Job& job, const CpuSet& pool, const std::vector<CpuSet>& masks);

// Records that the task's list of GPUs is its own. `all` are those of the node's tasks, if known.
void keep_gpus(Job& job, const GpuList& all);

// The adapter for launchers that tell nothing but rank and size: Open MPI, Hydra, torchrun and
// the like. What their daemon has is the job's, and what a task has apart from that is its own.
void read_daemon_cpus(Job& job, const Evidence& evidence);
void read_daemon_gpus(Job& job, const Evidence& evidence);

// Whether the job's mask is what `daemon`, which runs on `pool`, gives when nothing is asked of it.
bool has_open_mpi_default_binding(const Job& job, const Machine& machine, pid_t daemon,
                                  const CpuSet& pool);

// For a job that has that binding, the masks of all the node's ranks. Empty if they cannot be told.
// Open MPI counts all the CPUs of the `cpuset`, even if its daemon runs on a smaller `pool`.
std::vector<CpuSet> open_mpi_masks(const Job& job, const Machine& machine, const CpuSet& pool,
                                   const CpuSet& cpuset);

// Whether the job's mask is Intel MPI's default. `mpiexec` is the parent of its daemon.
bool has_intel_mpi_default_binding(const Job& job, const Ancestor* mpiexec);

// The number of tasks in the table, or 0 if `launcher` left none.
int count_listed_tasks(const Environment& environment, std::string_view launcher);

// Returns false, and leaves the job alone, unless the table's row for this task fits the process.
bool read_task_table(Job& job, const Machine& machine);

} // namespace gpubind
