// Puts the Job together from the environment, the kernel and the job launcher's adapter.
#pragma once

#include "common/record.hpp"
#include "job/ancestors.hpp"
#include "options/request.hpp"
#include "planner/job.hpp"

namespace gpubind {

// Applies --local-rank and --local-size to the rank that the launcher gave, and writes them into
// `environment`. Fails on malformed variables.
Rank settle_rank(Rank started_as, Environment& environment, const Request& request);

// The rank of this process. Launchers listed in `seen` are passed over.
Rank read_rank(Environment& environment, const Request& request, std::string_view seen,
               Ancestors& ancestors);

// What the kernel says of this process, as it was before any binding that is being undone.
struct Given {
  CpuSet cpus;
  std::optional<CpuSet> chosen_cpus; // the user has moved the rank since that binding
  bool our_policy = false;           // the memory policy is one that gpubind set
  bool policy_limits = true;         // the nodes of a `bind` policy are all that it may use
  std::function<CpuSet(const Ancestor&)> cpus_of;
};

Given read_given_state();

struct JobSource {
  const Rank& rank;
  const std::optional<Record>& outer; // of the rank whose share this one divides
  const Given& given;
  Ancestors& ancestors;
  // For a job that is only thought of: its number of ranks, or 0 for one on each GPU. On a
  // topology file it is allowed all CPUs and memory; otherwise, what this process is.
  std::optional<int> imagined_ranks = {};
  bool sees_all_gpus = false; // each rank is to see all the job's GPUs, and picks one by its number
};

Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const JobSource& source);

// The same for this process as it is.
Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const Rank& rank = {});

// Whether LOCAL_RANK was set for this rank, which tells that its program will pick that device.
bool expects_local_rank(const Job& job, const Rank& rank, Ancestors& ancestors);

// The CPUs among `wanted` that the cpuset lets this process have.
CpuSet within_cpuset(const CpuSet& wanted);

} // namespace gpubind
