// `gpubind compare`: runs a job with and without binding, in turns, and reports which is faster.

#include "os/installed.hpp"
#include "tools/cli/commands.hpp"
#include "tools/compare/metric.hpp"
#include "tools/compare/progress.hpp"
#include "tools/compare/results.hpp"
#include "tools/compare/runner.hpp"
#include "tools/output/emit.hpp"

#include <fcntl.h>
#include <random>

namespace gpubind {
namespace {

// Saves a failed run's output in a temporary file. Returns the file's name, or an empty string if
// the file cannot be written.
std::string keep_output(std::string_view output, const Environment& environment) {
  std::string path =
      cat(environment.has("TMPDIR") ? environment.text("TMPDIR") : "/tmp", "/gpubind-run-XXXXXX");
  const Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  return file && write_all(file.get(), output) ? path : "";
}

// Runs one side once, and notes its figure or its failure in `side`.
void run_once(Side& side, Runner& runner, const std::optional<Metric>& metric, bool is_warm_up) {
  Run run;
  do
    run = runner.run(side.command, side.environment);
  while (run.was_paused);
  if (runner.interruption() != 0)
    return;
  side.latest_seconds = run.seconds;
  if (is_warm_up)
    side.messages = own_messages(run.output);
  side.job_failed = !run.failure.empty();
  try {
    if (side.job_failed)
      fail("the job has ", run.failure);
    const double value = metric ? metric->read(run.output) : run.seconds;
    if (!is_warm_up)
      side.values.push_back(value);
  } catch (const Error& error) {
    side.failure = error.what();
    side.last_lines = last_lines(run.output);
    if (std::ranges::count(run.output, '\n') > std::ssize(side.last_lines))
      side.output_file = keep_output(run.output, side.environment);
  }
}

// Runs a warm-up round and then the measured rounds, each of those in a new random order. A side
// that fails drops out. The very first run is an unbound one, so that a job that fails even without
// gpubind is found out at once.
void run_rounds(Comparison& comparison, Runner& runner, const std::optional<Metric>& metric) {
  const ProgressLine progress(comparison);
  std::mt19937 random(std::random_device{}());
  std::vector<Side*> order;
  order.reserve(comparison.sides.size());
  for (Side& side : comparison.sides)
    order.push_back(&side);
  for (size_t round = 0; round <= comparison.runs && order.size() > 1; ++round) {
    for (size_t at = 0; at < order.size(); ++at) {
      progress.show(round, std::span(order).subspan(at));
      run_once(*order[at], runner, metric, round == 0);
      if (runner.interruption() != 0 || !comparison.unbound().failure.empty())
        return;
    }
    std::erase_if(order, [](const Side* side) { return !side->failure.empty(); });
    std::ranges::shuffle(order, random);
  }
}

void print_results(const Comparison& comparison, const Invocation& call, bool interrupted) {
  const std::string text = call.request.json
                               ? results_json(comparison, interrupted)
                               : results_text(comparison, Style::for_stdout(call.environment));
  // In `gpubind compare ... | tee log`, Ctrl-C ends tee as well. The results then go to stderr.
  if (!write_all(STDOUT_FILENO, text))
    write_all(STDERR_FILENO, text);
  if (!call.request.svg.empty())
    write_text_file(call.request.svg,
                    results_svg(comparison, join(call.arguments.operands, " ", shell_word)));
}

} // namespace

int compare_command(Invocation& call) {
  const Request& request = call.request;
  Comparison comparison = set_up(call, command_file());
  std::optional<Metric> metric;
  if (!request.metric.empty())
    metric.emplace(request.metric);
  if (!request.svg.empty() && !can_write(request.svg))
    fail("cannot write ", quote(request.svg), "; give --svg a file in a directory of yours");
  Runner runner;
  run_rounds(comparison, runner, metric);
  conclude(comparison);
  const Side& unbound = comparison.unbound();
  if (unbound.failure.empty() || !unbound.values.empty())
    print_results(comparison, call, runner.interruption() != 0);
  if (!unbound.failure.empty()) {
    write_all(STDERR_FILENO, draw_last_lines(unbound));
    fail("in the unbound run, ", unbound.failure,
         unbound.job_failed ? "; a comparison needs a job that runs without gpubind" : "");
  }
  if (runner.interruption() != 0)
    return 128 + runner.interruption();
  const auto has_failed = [](const Side& side) { return !side.failure.empty(); };
  return std::ranges::any_of(comparison.sides, has_failed) ? 1 : 0;
}

} // namespace gpubind
