// Shows on stderr which run of a comparison is under way, and about how long the rest will take.
#pragma once

#include "tools/compare/comparison.hpp"

namespace gpubind {

class ProgressLine {
public:
  // Prints how many times the job will run.
  explicit ProgressLine(const Comparison& comparison);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Round 0 is the warm-up. `waiting` lists the sides that have yet to run in this round, starting
  // with the one that runs next.
  void show(size_t round, std::span<Side* const> waiting) const;

private:
  const Comparison& comparison_;
  bool redraws_; // stderr is a terminal, so each line replaces the one before
};

} // namespace gpubind
