// Estimates how much faster one side of a comparison is than another. This code does no I/O.
//
// The two sides take turns, and each round gives one ratio of their speeds. So if the machine
// slowly gets faster or slower, that cancels out. The estimate is a trimmed mean of the ratios'
// logarithms, which means that the highest and the lowest are left out. So a few disturbed runs do
// not move it. The confidence interval is the one that Tukey and McLaughlin give for a trimmed
// mean.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace gpubind {

enum class Verdict { faster, slower, same, unclear, failed };

constexpr std::string_view words_of(Verdict /*unused*/) {
  return "faster|slower|same|unclear|failed";
}

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  Verdict verdict = Verdict::unclear;
  std::optional<double> ratio = {};      // empty if no round was completed
  std::optional<Interval> interval = {}; // empty if there were fewer than two rounds

  // For the verdict `unclear`, how many runs would settle it if the ratio and the noise stayed as
  // they are. This is empty if even the most runs that --runs allows would not.
  std::optional<int> runs_needed = {};
};

// `ratios` has one side's speed divided by the other's, for each round. `sides` is the number of
// estimates that the comparison makes. The intervals are widened so that, 95 times in 100, all of
// them contain their true ratios.
Estimate estimate(std::span<const double> ratios, size_t sides);

// For both functions, `values` must not be empty. The relative deviation is the standard deviation
// divided by the mean.
double median(std::span<const double> values);
double relative_deviation(std::span<const double> values);

// Returns the t for which Student's distribution has `share` of its probability between -t and t.
double student_bound(double share, size_t degrees_of_freedom);

} // namespace gpubind
