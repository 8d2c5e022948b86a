// What runs that took turns say about two sides' speeds. No I/O.
//
// Each round gives one ratio, so a drift of the machine cancels. The estimate is a trimmed mean of
// their logarithms, so a few disturbed runs do not move it. The interval is Tukey and McLaughlin's.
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
  std::optional<double> ratio = {};      // nothing with no round
  std::optional<Interval> interval = {}; // nothing with fewer than two
  std::optional<int> runs_needed = {};   // to settle `unclear`, if the ratio and the noise stay
};

// `ratios` has one side's speed over the other's in each round. The intervals of `sides` such
// estimates all hold, together, 95 times in 100.
Estimate estimate(std::span<const double> ratios, size_t sides);

// Each needs a value.
double median(std::span<const double> values);
double relative_deviation(std::span<const double> values);

// The t within which Student's distribution has this share of its mass.
double student_bound(double share, size_t degrees_of_freedom);

} // namespace gpubind
