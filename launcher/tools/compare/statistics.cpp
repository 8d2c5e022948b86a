#include "tools/compare/statistics.hpp"

#include "options/request.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace gpubind {
namespace {

constexpr Interval no_matter{0.95, 1.05};

// Less than 5%: with few rounds, the interval of a trimmed mean misses more often than it should.
constexpr double risk = 0.03;

double mean(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double sum_of_squares(std::span<const double> values) {
  double sum = 0;
  for (const double middle = mean(values); const double value : values)
    sum += (value - middle) * (value - middle);
  return sum;
}

// From each end: a quarter, but less where too few would be left.
size_t trimmed(size_t count) {
  return count < 3 ? 0 : std::min(count / 4, (count - 3) / 3);
}

// `variance` is that of the values once the trimmed ones are pulled in to the nearest that is kept.
double half_width(double variance, size_t count, size_t sides) {
  const size_t kept = count - 2 * trimmed(count);
  return student_bound(1 - risk / static_cast<double>(sides), kept - 1) *
         std::sqrt(variance * static_cast<double>(count) / static_cast<double>(kept * (kept - 1)));
}

Interval around(double logarithm, double reach) {
  return {std::exp(logarithm - reach), std::exp(logarithm + reach)};
}

Verdict verdict_on(const Interval& interval) {
  if (interval.low >= no_matter.low && interval.high <= no_matter.high)
    return Verdict::same;
  if (interval.low > 1)
    return Verdict::faster;
  return interval.high < 1 ? Verdict::slower : Verdict::unclear;
}

// The integral of cos(x) ^ power, from 0 to `angle`.
double cosine_integral(size_t power, double angle) {
  const double cosine = std::cos(angle);
  double integral = power % 2 == 0 ? angle : std::sin(angle);
  double term = std::sin(angle) * (power % 2 == 0 ? cosine : cosine * cosine);
  for (size_t next = power % 2 + 2; next <= power; next += 2, term *= cosine * cosine)
    integral = (term + static_cast<double>(next - 1) * integral) / static_cast<double>(next);
  return integral;
}

} // namespace

// With t = sqrt(n) tan(a), the density of the angle a is proportional to cos(a) ^ (n - 1).
double student_bound(double share, size_t degrees_of_freedom) {
  Interval angle{0, std::numbers::pi / 2};
  const double wanted = share * cosine_integral(degrees_of_freedom - 1, angle.high);
  while (angle.high - angle.low > 1e-9) {
    const double middle = std::midpoint(angle.low, angle.high);
    (cosine_integral(degrees_of_freedom - 1, middle) < wanted ? angle.low : angle.high) = middle;
  }
  return std::sqrt(static_cast<double>(degrees_of_freedom)) * std::tan(angle.low);
}

Estimate estimate(std::span<const double> ratios, size_t sides) {
  const size_t count = ratios.size();
  if (count < 2)
    return {.ratio = count == 1 ? std::optional(ratios[0]) : std::nullopt};
  std::vector<double> logs(count);
  std::ranges::transform(ratios, logs.begin(), [](double ratio) { return std::log(ratio); });
  std::ranges::sort(logs);
  const auto kept = std::span(logs).subspan(trimmed(count), count - 2 * trimmed(count));
  const double middle = mean(kept);
  for (double& value : logs)
    value = std::clamp(value, kept.front(), kept.back());
  const double variance = sum_of_squares(logs) / static_cast<double>(count);

  const Interval interval = around(middle, half_width(variance, count, sides));
  Estimate found{verdict_on(interval), std::exp(middle), interval};
  for (size_t more = count; found.verdict == Verdict::unclear && !found.runs_needed &&
                            (more += 1 + more / 8) <= max_runs;)
    if (verdict_on(around(middle, half_width(variance, more, sides))) != Verdict::unclear)
      found.runs_needed = static_cast<int>(more);
  return found;
}

double median(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return std::midpoint(sorted[(sorted.size() - 1) / 2], sorted[sorted.size() / 2]);
}

double relative_deviation(std::span<const double> values) {
  const auto freedom = static_cast<double>(std::max<size_t>(values.size() - 1, 1));
  return std::sqrt(sum_of_squares(values) / freedom) / mean(values);
}

} // namespace gpubind
