// Moves the threads and pages of misplaced processes next to the GPUs that they use.
#pragma once

#include "tools/inspect/verdicts.hpp"

namespace gpubind {

// What was done to one process, or would be.
struct Changes {
  size_t threads_moved = 0;
  size_t threads_pinned = 0; // by the program, away from the GPU, and left there
  uint64_t bytes_moved = 0;
  std::vector<std::string> notes; // what was left, and why
};

// The lists have the same processes in the same order.
struct Repair {
  Survey before;
  std::vector<Verdicts> verdicts_before;
  std::vector<Changes> changes;
  Survey after;
  std::vector<Verdicts> verdicts_after;
};

using Progress = std::function<void(pid_t, uint64_t bytes_done, uint64_t bytes_in_all)>;

// `pids` and `limit` are those of `survey_processes`. A dry run changes nothing, and works `after`
// out.
Repair mend(const Machine& machine, const std::vector<pid_t>& pids, std::chrono::seconds limit,
            bool dry_run, const Progress& progress);

} // namespace gpubind
