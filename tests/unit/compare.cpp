// The statistics of `gpubind compare`, on seeded runs with noise, drift and outliers; and its
// metric.

#include "tools/compare/metric.hpp"
#include "tools/compare/statistics.hpp"

#include <catch2/catch.hpp>
#include <cmath>
#include <random>

using namespace gpubind;

namespace {

struct Weather {
  double noise;    // of one run's speed
  double drift;    // from the first run to the last
  double outliers; // the share of runs that something else slows by a fifth to a half
};

// Runs the sides as `compare` does, and returns each later side's estimate against the first.
std::vector<Estimate> simulate(const std::vector<double>& speeds, const Weather& weather, int runs,
                               std::mt19937& random) {
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  std::vector<size_t> order(speeds.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<double>> ratios(speeds.size());
  double trend = 0;
  for (int round = 0; round < runs; ++round) {
    std::ranges::shuffle(order, random);
    std::vector<double> found(speeds.size());
    for (const size_t side : order) {
      trend += weather.drift / runs / static_cast<double>(speeds.size());
      found[side] = speeds[side] * std::exp(trend + weather.noise * normal(random));
      if (uniform(random) < weather.outliers)
        found[side] *= 0.5 + 0.3 * uniform(random);
    }
    for (size_t side = 1; side < speeds.size(); ++side)
      ratios[side].push_back(found[side] / found[0]);
  }
  std::vector<Estimate> estimates;
  for (size_t side = 1; side < speeds.size(); ++side)
    estimates.push_back(estimate(ratios[side], speeds.size() - 1));
  return estimates;
}

template <class Holds>
double share_of_trials(int trials, Holds holds) {
  std::mt19937 random(19); // NOLINT(bugprone-random-generator-seed)
  int count = 0;
  for (int trial = 0; trial < trials; ++trial)
    count += holds(random) ? 1 : 0;
  return static_cast<double>(count) / trials;
}

} // namespace

TEST_CASE("Student's bounds are those of the tables") {
  CHECK(student_bound(0.95, 1) == Approx(12.706).epsilon(1e-3));
  CHECK(student_bound(0.95, 5) == Approx(2.571).epsilon(1e-3));
  CHECK(student_bound(0.99, 2) == Approx(9.925).epsilon(1e-3));
  CHECK(student_bound(0.95, 500) == Approx(1.965).epsilon(1e-3));
}

TEST_CASE("Equal sides get a false verdict at most once in twenty") {
  const Weather weather = GENERATE(Weather{0.03, 0.2, 0.1}, Weather{0.2, 0, 0});
  const size_t sides = GENERATE(2, 5);
  const int runs = GENERATE(3, 6, 12, 30);
  CAPTURE(weather.noise, sides, runs);
  CHECK(share_of_trials(2000, [&](std::mt19937& random) {
          return std::ranges::any_of(
              simulate(std::vector(sides, 1.0), weather, runs, random), [](const Estimate& one) {
                return one.verdict == Verdict::faster || one.verdict == Verdict::slower;
              });
        }) <= 0.05);
}

TEST_CASE("A gain of a tenth under 3% of noise is found nine times in ten") {
  // Further sides widen the interval, which leaves room for fewer outliers.
  const size_t sides = GENERATE(2, 4);
  const Weather weather{0.03, 0.2, GENERATE_COPY(0.0, sides == 2 ? 0.05 : 0.03)};
  std::vector speeds(sides, 1.0);
  speeds[1] = 1.1;
  CAPTURE(weather.outliers, sides);
  CHECK(share_of_trials(1000, [&](std::mt19937& random) {
          return simulate(speeds, weather, 12, random)[0].verdict == Verdict::faster;
        }) >= 0.9);
}

TEST_CASE("The interval decides the verdict") {
  const auto of = [](const std::vector<double>& ratios) { return estimate(ratios, 1); };
  CHECK(of({1.2, 1.21, 1.19}).verdict == Verdict::faster);
  CHECK(of({0.8, 0.81, 0.79}).verdict == Verdict::slower);
  CHECK(of({1.02, 1.021, 1.019}).verdict == Verdict::same);
  CHECK(of({1, 1}).verdict == Verdict::same);
  CHECK(of({2, 2, 2, 2, 2, 0.01}).ratio.value_or(0) == Approx(2));
  CHECK(of({3}).verdict == Verdict::unclear);
  CHECK_FALSE(of({}).ratio);
}

TEST_CASE("The runs that are said to settle a verdict do so") {
  const std::vector<double> few{1.0, 1.1, 1.2};
  const Estimate first = estimate(few, 1);
  REQUIRE(first.verdict == Verdict::unclear);
  std::vector<double> more;
  while (std::ssize(more) < first.runs_needed.value_or(0))
    more.insert(more.end(), few.begin(), few.end());
  CHECK(more.size() < 30);
  CHECK(estimate(more, 1).verdict == Verdict::faster);
}

TEST_CASE("A metric is the number in the last match") {
  const auto read = [](const char* pattern, std::string_view output) {
    return Metric(pattern).read(output);
  };
  CHECK(read(R"(speed: (\d+\.\d+))", "speed: 1.5\nspeed: 2.5 speed: 3.5\r\ndone\n") == 3.5);
  CHECK(read(R"(([\d.]+) ?it/s)", "1%| 2.0it/s\r99%| 4.25it/s") == 4.25);
  CHECK(read("speed: ([0-9.]+)", "fp16 speed: 1.5e+03 on 4 GPUs") == 1500);
  CHECK(read(R"((\d+) it/s)", "epoch 3: 1,234.5 it/s") == 1234.5);
  CHECK(read(R"(,(\d+),)", "100,200,300") == 200);
  CHECK(read(R"((tokens|samples)/s: (\S+))", "samples/s: \033[32m12.5\033[0m") == 12.5);
  CHECK(read("tokens/s: (.*)", "tokens/s: 12,345.5.\n") == 12345.5);
  CHECK(read(R"(a=(\d+)|b=(\d+))", "b=7") == 7);
  CHECK(read("step-[0-9]+", "step-40") == 40);
  CHECK(read("[0-9.]*", "took .5 s\n\n") == 0.5);
  CHECK(read(".*rate (.*)", std::string(1'000'000, 'x') + "rate 2") == 2);
  for (const char* output : {"", "rate 0", "rate -3", "rate nan", "rate 1,5", "rate 0,125",
                             "rate 1m5.3s", "rate 52.3 0.459", "rate 1e999"})
    CHECK_THROWS(read("rate (.*)", output));
  CHECK_THROWS(Metric("("));
}

TEST_CASE("A metric has JavaScript's syntax, and reads output that is not UTF-8") {
  const auto read = [](const char* pattern, std::string_view output) {
    return Metric(pattern).read(output);
  };
  CHECK(read(R"(\d+(?= it/s))", "3 it/s 4 s") == 3);
  CHECK(read(R"(rate (?!9)(\d+))", "rate 3 rate 9") == 3);
  CHECK(read(R"((['"])(\d+)\1)", R"('3' '4")") == 3);
  CHECK(read(R"((x)?\1=(\d+))", "=3") == 3);
  CHECK(read(R"(a[^](\d+)|[]4)", "a=3 4") == 3);
  CHECK(read(R"(\u0061\x3d(\d+))", "a=3") == 3);
  CHECK(read(R"(\R\a\t\e\:(\d+))", "Ra\te:3") == 3);
  CHECK(read(R"(\v(\d+))", "\v3 \f4") == 3);
  CHECK(read(R"(a[:=:](\d+))", "a=3") == 3);
  CHECK(read("a[[:space:][:punct:]]+([[:digit:]]+)", "a: 3") == 3);
  CHECK(read(R"([^\u2588]=(\d+))", "a=3") == 3);
  CHECK(read(R"(rate.*=(\d+) µs)", "\xc3 rate\xff\xfe=3 µs\x80") == 3);
}

TEST_CASE("A metric that backtracks too much is refused, however the work is spread") {
  const auto repeated = [](const std::string& line) {
    std::string output;
    while (output.size() < size_t{16} << 20)
      output += line + "\n";
    return output;
  };
  const auto refusal = Catch::Contains("backtracks too much");
  CHECK_THROWS_WITH(Metric("(a+)+$").read(std::string(100, 'a') + "!"), refusal);
  // Each of these lines is well within PCRE2's own limit.
  CHECK_THROWS_WITH(Metric("(a+)+$").read(repeated(std::string(16, 'a') + "!")), refusal);
  CHECK(Metric(R"((\S+) it/s)").read("7 it/s\n" + repeated("step 12345 loss=0.12345 lr=1e-4")) ==
        7);
}
