// `gpubind compare`: runs a job unbound and bound, in turns.

#include "os/installed.hpp"
#include "tools/checks/fork.hpp"
#include "tools/cli/commands.hpp"
#include "tools/compare/metric.hpp"
#include "tools/compare/progress.hpp"
#include "tools/compare/results.hpp"
#include "tools/compare/runner.hpp"
#include "tools/output/emit.hpp"

#include <bit>
#include <fcntl.h>
#include <random>

namespace gpubind {
namespace {

// In a child, since some patterns take for ever.
double read_figure(const Metric& metric, std::string_view output) {
  constexpr std::chrono::seconds limit{20};
  const ForkResult found = run_in_child(
      [&](const Send& send) { send(cat(std::bit_cast<uint64_t>(metric.read(output)))); }, limit);
  if (!found.error.empty())
    fail(found.error);
  if (found.end != ForkResult::End::finished)
    fail("--metric cannot be matched within ", limit.count(), " s; simplify it, and start it with ",
         "a plain word");
  return std::bit_cast<double>(parse_number<uint64_t>(found.output).value_or(0));
}

// Returns the file's name, or nothing.
std::string keep_output(std::string_view output, const Environment& environment) {
  std::string path =
      cat(environment.has("TMPDIR") ? environment.text("TMPDIR") : "/tmp", "/gpubind-run-XXXXXX");
  const Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  return file && write_all(file.get(), output) ? path : "";
}

void run_once(Side& side, Runner& runner, const std::optional<Metric>& metric, bool counts) {
  Run run;
  do
    run = runner.run(side.command, side.environment);
  while (run.was_paused);
  if (runner.interruption() != 0)
    return;
  side.latest_seconds = run.seconds;
  if (!counts)
    side.messages = own_messages(run.output);
  try {
    if (!run.failure.empty())
      fail("the job has ", run.failure);
    const double value = metric ? read_figure(*metric, run.output) : run.seconds;
    if (counts)
      side.values.push_back(value);
  } catch (const Error& error) {
    side.failure = error.what();
    side.last_lines = last_lines(run.output);
    if (std::ranges::count(run.output, '\n') > std::ssize(side.last_lines))
      side.output_file = keep_output(run.output, side.environment);
  }
}

// The warm-up starts with the unbound side: if that fails, the fault is the job's.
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
      run_once(*order[at], runner, metric, round > 0);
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
  if (!write_all(STDOUT_FILENO, text)) // Ctrl-C has ended a `tee` too
    write_all(STDERR_FILENO, text);
  if (!call.request.svg.empty())
    write_text_file(call.request.svg,
                    results_svg(comparison, join(call.arguments.operands, " ", shell_word)));
}

} // namespace

int compare_command(Invocation& call) {
  const Request& request = call.request;
  Comparison comparison = set_up(call, command_file());
  const auto metric = request.metric.empty() ? std::nullopt : std::optional(Metric(request.metric));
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
         contains(unbound.failure, ";") ? ""
                                        : "; a comparison needs a job that runs without gpubind");
  }
  if (runner.interruption() != 0)
    return 128 + runner.interruption();
  const auto has_failed = [](const Side& side) { return !side.failure.empty(); };
  return std::ranges::any_of(comparison.sides, has_failed) ? 1 : 0;
}

} // namespace gpubind
