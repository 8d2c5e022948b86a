// `gpubind record [-- PATH ARGUMENT...]`: the decisions of a run, made for the process in which the
// shim asks. A program that is running already names no command.

#include "cli/commands.hpp"
#include "launch/handoff.hpp"
#include "launch/logging.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

// A running process asks only once it starts CUDA, which is too late to choose its GPUs.
void warn_of_unmet_pick(const Invocation& call) {
  const auto pick = std::ranges::find(call.settings, find_option("gpus"), &Setting::option);
  if (pick != call.settings.end() && !call.earlier.commanded &&
      call.request.mode != RunMode::observe)
    write_message(-1, "warning",
                  cat(pick->origin,
                      " picks GPUs for ranks, and this process did not start as one, ",
                      "so it sees them all; start it as `gpubind -- command`"));
}

std::string answer(Invocation& call) {
  const Words words = call.arguments.operands;
  const bool starting = !words.empty();
  const Target target =
      examine(call, words.subspan(starting ? 1 : 0), starting ? words[0] : "", true);
  // A lease is handed to the program as a descriptor, and a launcher's arguments may be changed.
  const bool needs_command =
      call.earlier.nesting == Nesting::same ||
      (target.is_rank ? call.request.free_gpus : call.earlier.moved && !call.rank);
  if (starting && needs_command)
    return std::string(resume_answer);
  const bool asked_for_lease = call.request.free_gpus;
  if (!starting && (!target.is_rank || std::exchange(call.request.free_gpus, false)))
    warn_of_unmet_pick(call);
  Remarks remarks;
  Decision decision = decide(call, target, remarks).value();
  call.request.free_gpus = asked_for_lease; // the record is to show that it has none
  remarks = target.is_rank ? own_remarks(decision) : Remarks{};
  // A program that has set LOCAL_RANK for itself passes it on to `echo` and `git` too. So such a
  // rank hears nothing unless it starts CUDA.
  if (starting && target.rank.lone && !call.request.strict && !call.request.shows_place) {
    const auto first = std::ranges::find(remarks, Severity::degraded, &Remark::severity);
    decision.warning = first != remarks.end() ? first->text : "";
  } else if (starting || decision.job.size > 0 || call.request.verbose) { // or the plan is a guess
    call.report(remarks);
  }
  const Environment bound = bound_environment(call, target, decision);
  log_start(call, target, bound);
  return changes_between(call.inherited, bound);
}

} // namespace

int record_command(Arguments arguments) {
  // A running program asks through a process in between.
  const pid_t asker = arguments.operands.empty() ? read_process(getppid()).parent : getppid();
  Invocation call(std::move(arguments), Environment(environ), asker);
  try {
    print(answer(call));
  } catch (const Error&) {
    if (must_be_met(call))
      print(stop_answer);
    throw;
  }
  return 0;
}

} // namespace gpubind
