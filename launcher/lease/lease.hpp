// Which GPUs a job may lease just now, and taking them.
#pragma once

#include "lease/names.hpp"

#include <chrono>

namespace gpubind {

struct Wanted {
  const Machine* machine = nullptr;
  std::vector<GrantedGpu> candidates = {};
  size_t count = 1;
  int jobs_per_gpu = 1;
};

// One try for a lease.
struct Attempt {
  std::vector<size_t> chosen = {}; // positions among the candidates; empty if too few are idle
  Claims claims = {};
  size_t idle = 0;
  size_t ahead = 0;     // the jobs that have waited longer for some of the candidates
  bool closing = false; // a job has just ended, and its lease is about to
  bool asked_nvml = false;
  std::string nvml_problem = {};

  // Whether a job that does not queue should try again, after trying for so long.
  [[nodiscard]] bool worth_repeating(std::chrono::steady_clock::duration tried) const;
};

// Takes all the GPUs or none. A GPU for which another job has waited longer is not taken, however
// many that job needs: so small jobs cannot starve a large one.
Attempt try_lease(const Wanted& wanted, const LeaseEntry& job);

// What `try_lease` would choose for a job that came now.
Attempt foresee_lease(const Wanted& wanted);

// The positions of the best-connected `count` of the candidates at `among`.
std::vector<size_t> choose_best(const Wanted& wanted, std::vector<size_t> among);

} // namespace gpubind
