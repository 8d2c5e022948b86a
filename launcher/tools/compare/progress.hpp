// Tells on stderr how far a comparison has come.
#pragma once

#include "tools/compare/comparison.hpp"

namespace gpubind {

class ProgressLine {
public:
  // Says how often the job will run.
  explicit ProgressLine(const Comparison& comparison);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Round 0 is the warm-up. `waiting` are the sides that have yet to run in it, the next one first.
  void show(size_t round, std::span<Side* const> waiting) const;

private:
  const Comparison& comparison_;
  bool redraws_;
};

} // namespace gpubind
