// An adapter is the code that understands one job launcher, such as srun or mpirun. It receives a
// Job that holds only this process's own CPUs and GPUs, and fills in `Job::tasks` with what the
// launcher gave to each task on this node. Whatever the adapter cannot find out, it leaves marked
// as unknown. This header declares the adapters and the helpers that they share.
//
// A launcher's "daemon" is its process that starts the ranks on a node, such as Open MPI's orted.
// On the node where mpirun runs, the daemon may be mpirun itself.
#pragma once

#include "job/ancestors.hpp"
#include "planner/job.hpp"
#include "planner/policy.hpp"

#include <sys/types.h>

namespace gpubind {

// The information that an adapter can use, besides the Job itself.
struct Evidence {
  const Machine& machine;
  const Policy& policy;
  const Rank& rank;
  Ancestors& ancestors;
  // Returns the CPUs of an ancestor. If gpubind has bound that ancestor, these are the CPUs that it
  // had before.
  std::function<CpuSet(const Ancestor&)> cpus_of;
};

// Returns the names of all the variables from which the vendor's runtime reads a visible list, such
// as CUDA_VISIBLE_DEVICES.
std::vector<std::string_view> list_variables(const Vendor& vendor);

// Marks this task as one whose CPUs must not change. `why` completes the remark that `-vv` prints.
void keep_cpus(Job& job, std::string_view why);

// Records that the launcher has bound each task to a part of `pool` by default, without regard to
// GPUs. The planner may then give the tasks other CPUs of `pool`. `masks` holds the CPUs of each
// task by local rank, or is empty if they are not known.
void note_default_binding(Job& job, const CpuSet& pool, const std::vector<CpuSet>& masks);

// Records that this task's visible list was made for it alone, so the task keeps those GPUs and
// does not divide them with the others. `all` holds the GPUs of all the node's tasks together, or
// is empty if they are not known.
void keep_gpus(Job& job, const GpuList& all);

// These two functions are the adapter for launchers that tell a process only its rank and the
// number of ranks, such as Open MPI, Hydra and torchrun. They compare the task with the launcher's
// daemon. The daemon's CPUs and GPUs are those of the whole job. Where the task's differ, they were
// chosen for this task.
void read_daemon_cpus(Job& job, const Evidence& evidence);
void read_daemon_gpus(Job& job, const Evidence& evidence);

// Returns whether `job.cpus` is the mask that Open MPI gives this rank when the user has asked for
// no particular binding. `daemon` is the Open MPI process that started the rank, and `pool` holds
// the daemon's CPUs.
bool has_open_mpi_default_binding(const Job& job, const Machine& machine, pid_t daemon,
                                  const CpuSet& pool);

// Works out the masks of all the node's ranks, for a job that has Open MPI's default binding.
// Returns an empty list if they cannot be known for certain. `cpuset` is needed because Open MPI
// hands out all the CPUs of the cgroup's cpuset, even if its daemon runs on a smaller `pool`.
std::vector<CpuSet> open_mpi_masks(const Job& job, const Machine& machine, const CpuSet& pool,
                                   const CpuSet& cpuset);

// Returns whether `job.cpus` is the mask that Intel MPI gives this rank by default. `mpiexec` is
// the parent of the daemon that started the rank, or null if that parent cannot be seen.
bool has_intel_mpi_default_binding(const Job& job, const Ancestor* mpiexec);

// Returns the number of tasks in GPUBIND_TASKS, the table that our Slurm and Flux plugins write
// (see task_table.cpp). Returns 0 if there is no table, or if it is for another launcher than
// `launcher`.
int count_listed_tasks(const Environment& environment, std::string_view launcher);

// Fills in the job's tasks from GPUBIND_TASKS. Returns false and leaves the job unchanged if there
// is no such table, or if this task's row does not match the CPUs and GPUs that the process really
// has.
bool read_task_table(Job& job, const Machine& machine);

} // namespace gpubind
