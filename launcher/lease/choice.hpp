// Which GPUs a job may lease just now, and taking them.
#pragma once

#include "lease/names.hpp"

namespace gpubind {

struct Wanted {
  const Machine* machine = nullptr;
  std::vector<GrantedGpu> candidates = {};
  size_t count = 1;
  int jobs_per_gpu = 1;
  std::string outer = {}; // the tags of the lease that the GPUs are to come from, if any

  [[nodiscard]] std::vector<std::string> keys() const;
};

// One try for a lease.
struct Attempt {
  std::vector<size_t> chosen = {}; // positions among the candidates; empty if too few are idle
  Claims claims = {};
  std::vector<size_t> idle = {};
  bool behind_others = false; // a job has waited longer for some of the candidates
  bool asked_nvml = false;
  std::string nvml_problem = {};
};

// For each candidate, whether another job has waited longer for it. Such a GPU is not taken,
// however many that job needs: so small jobs cannot starve a large one.
using Promised = std::vector<bool>;

// Takes all the GPUs or none. `earlier` are the claims of a lease that this one is to replace.
Attempt try_lease(const Wanted& wanted, const LeaseEntry& job, const Promised& promised,
                  const Claims& earlier);

// What `try_lease` would choose.
Attempt foresee_lease(const Wanted& wanted, const Promised& promised);

// Whether the leases alone leave enough GPUs. This takes neither NVML nor the list of names.
bool could_lease(const Wanted& wanted);

// Whether a job that does not queue should try again, after trying for `nanoseconds`.
bool is_worth_repeating(const Wanted& wanted, int64_t nanoseconds);

// The positions of the best-connected `count` of the candidates at `among`.
std::vector<size_t> choose_best(const Wanted& wanted, std::vector<size_t> among);

std::string describe_shortage(const Wanted& wanted, const Attempt& attempt);

} // namespace gpubind
