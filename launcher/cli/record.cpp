// `gpubind record`: the decisions of a run, made for the process in which the shim asks.

#include "cli/commands.hpp"
#include "launch/handoff.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

// A process that is no rank asks only once it starts CUDA, which is too late to choose its GPUs.
void warn_of_unmet_pick(const Invocation& call) {
  const auto pick = std::ranges::find(call.settings, find_option("gpus"), &Setting::option);
  if (pick != call.settings.end() && !call.heritage.commanded)
    write_message(-1, "warning",
                  cat(pick->origin, " picks GPUs for ranks, and this process is no rank, so it ",
                      "sees them all; start it as `gpubind -- command`"));
}

} // namespace

int record_command(Invocation& call) {
  try {
    const Occasion occasion{
        .command = call.arguments.operands, .process = getppid(), .by_preload = true};
    const Decision decision = decide(call, occasion).value();
    if (decision.job.rank)
      call.report(own_remarks(decision));
    else if (!call.rank)
      warn_of_unmet_pick(call);
    print(changes_between(call.inherited, bound_environment(call, decision)));
  } catch (const Error&) {
    if (must_be_met(call))
      print(stop_answer);
    throw;
  }
  return 0;
}

} // namespace gpubind
