// Decides which GPUs a job can lease at this moment, and takes them.
#pragma once

#include "lease/entries.hpp"

namespace gpubind {

// How many GPUs a job needs, and which GPUs it may choose from. Everywhere in this folder, a GPU is
// named by its position in `candidates`.
struct GpuDemand {
  const Machine* machine = nullptr;
  std::vector<GrantedGpu> candidates = {};
  size_t count = 1;
  int jobs_per_gpu = 1;
  // The tags of the lease that the GPUs must come from. It is empty if they come from the node.
  std::string outer = {};

  // Returns the `gpu_key` of each candidate.
  [[nodiscard]] std::vector<std::string> keys() const;
};

// The result of one attempt to take a lease.
struct LeaseAttempt {
  std::vector<size_t> chosen = {}; // empty if too few GPUs are idle
  HeldNames names = {};            // the names that hold the chosen GPUs
  std::vector<size_t> idle = {};   // all the GPUs that the job could have taken
  bool behind_others = false;      // another job has waited longer for some of the candidates
  bool asked_nvml = false;
  std::string nvml_problem = {}; // why NVML gave no answer
};

// Says for each candidate whether another job has waited longer for it. A job never takes such a
// GPU, even if the other job needs several and cannot start yet. Otherwise a stream of small jobs
// could keep a large job waiting for ever.
using Promised = std::vector<bool>;

// Takes all the GPUs that the job needs, or none. If the new lease replaces another lease of the
// same process, `replaced` has the names of that lease, and its GPUs are chosen first.
LeaseAttempt try_lease(const GpuDemand& demand, const LeaseEntry& job, const Promised& promised,
                       const HeldNames& replaced);

// Returns what `try_lease` would choose, and takes nothing.
LeaseAttempt preview_lease(const GpuDemand& demand, const Promised& promised);

// Whether other leases leave enough GPUs for the job. This is a quick test, which neither asks NVML
// nor reads the queue.
bool could_lease(const GpuDemand& demand);

// Whether a job that does not queue should try again, when it has failed for `nanoseconds`.
bool is_worth_retrying(const GpuDemand& demand, int64_t nanoseconds);

// Returns the `demand.count` candidates in `among` that have the best links to each other.
std::vector<size_t> choose_best(const GpuDemand& demand, std::vector<size_t> among);

// Returns the error message for a failed attempt. The caller adds the cure.
std::string describe_shortage(const GpuDemand& demand, const LeaseAttempt& attempt);

} // namespace gpubind
