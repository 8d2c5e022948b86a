#include "tools/compare/statistics.hpp"

#include "options/request.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace gpubind {
namespace {

// Ratios in this range differ too little from 1 to matter, and get the verdict `same`.
constexpr Interval negligible{0.95, 1.05};

// The chance that an interval misses the true ratio. We promise 5% but compute with less, because
// with few rounds the interval of a trimmed mean misses more often than the theory says.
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

// Returns how many of `count` sorted values are left out at each end. That is a quarter of them, or
// fewer under 12 values, where too few would remain.
size_t trimmed(size_t count) {
  return count < 3 ? 0 : std::min(count / 4, (count - 3) / 3);
}

// Returns half the width of the interval, for the logarithm of the ratio. `variance` is the
// winsorised variance, in which each trimmed value is replaced by the nearest value that is kept.
double half_width(double variance, size_t count, size_t sides) {
  const size_t kept = count - 2 * trimmed(count);
  return student_bound(1 - risk / static_cast<double>(sides), kept - 1) *
         std::sqrt(variance * static_cast<double>(count) / static_cast<double>(kept * (kept - 1)));
}

Interval around(double logarithm, double margin) {
  return {std::exp(logarithm - margin), std::exp(logarithm + margin)};
}

Verdict verdict_on(const Interval& interval) {
  if (interval.low >= negligible.low && interval.high <= negligible.high)
    return Verdict::same;
  if (interval.low > 1)
    return Verdict::faster;
  return interval.high < 1 ? Verdict::slower : Verdict::unclear;
}

// Returns the integral of cos(x) ^ power from 0 to `angle`. It uses the reduction formula, which
// gives the integral for each power from the one for the power two below.
double cosine_integral(size_t power, double angle) {
  const double cosine = std::cos(angle);
  double integral = power % 2 == 0 ? angle : std::sin(angle);
  double term = std::sin(angle) * (power % 2 == 0 ? cosine : cosine * cosine);
  for (size_t next = power % 2 + 2; next <= power; next += 2, term *= cosine * cosine)
    integral = (term + static_cast<double>(next - 1) * integral) / static_cast<double>(next);
  return integral;
}

} // namespace

// For n degrees of freedom, write t as sqrt(n) tan(a). The density of the angle a is then
// proportional to cos(a) ^ (n - 1), which can be integrated exactly. We find the wanted angle by
// bisection.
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
  // Try more and more runs, about an eighth more each time, until the verdict would be clear.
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
