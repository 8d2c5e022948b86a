// Builds the planner's Job from the environment, from the kernel, and from the adapter for the job
// launcher (see adapter.hpp).
#pragma once

#include "common/record.hpp"
#include "job/ancestors.hpp"
#include "options/request.hpp"
#include "planner/job.hpp"

namespace gpubind {

// Returns the rank that the launcher gave, `started_as`, after --local-rank and --local-size have
// overridden it. The values of those options are also written into `environment`. Fails if a rank
// variable is malformed, or if the rank is not below the size.
Rank settle_rank(Rank started_as, Environment& environment, const Request& request);

// Returns the rank of this process, with those two options applied. The ranks listed in `seen` are
// ignored (see `is_new_rank`).
Rank read_rank(Environment& environment, const Request& request, std::string_view seen,
               Ancestors& ancestors);

// The CPUs and the memory policy that this process was given. If an earlier binding by gpubind is
// being undone, this describes the process as it was before that binding.
struct GivenResources {
  CpuSet cpus;
  // The CPUs to which the user has moved the rank since that binding, for example with taskset.
  std::optional<CpuSet> chosen_cpus;
  // Whether the current memory policy was set by gpubind, and not by the user.
  bool our_policy = false;
  // Whether a `bind` memory policy limits the job to that policy's NUMA nodes. It does not if the
  // policy belongs to the binding that is being undone.
  bool policy_limits = true;
  // Returns the CPUs of an ancestor, also as they were before that binding.
  std::function<CpuSet(const Ancestor&)> cpus_of;
};

// Returns the state of this process as it is, with no binding undone.
GivenResources read_given_resources();

struct JobSource {
  const Rank& rank;
  // If this job runs inside another rank, this is that rank's record. The job's ranks then divide
  // only what that rank has.
  const std::optional<Record>& outer;
  const GivenResources& given;
  Ancestors& ancestors;
  // This is set for a job that has not started, as in `gpubind plan`. It gives the number of ranks,
  // or 0 for one rank on each GPU. With a topology file, such a job may use all the CPUs and memory
  // of that machine. Otherwise it may use what this process may.
  std::optional<int> imagined_ranks = {};
  // Whether each rank will see all the job's GPUs, and pick one by its number.
  bool sees_all_gpus = false;
};

Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const JobSource& source);

// A short form for this process as it is, with no outer rank and no binding to undo.
Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const Rank& rank = {});

// Returns whether LOCAL_RANK was set for this very rank, and not just inherited from the user's
// shell. If so, we expect the rank's program to open the device with that number.
bool expects_local_rank(const Job& job, const Rank& rank, Ancestors& ancestors);

// Returns the CPUs among `wanted` that the cgroup's cpuset allows this process to use.
CpuSet within_cpuset(const CpuSet& wanted);

} // namespace gpubind
