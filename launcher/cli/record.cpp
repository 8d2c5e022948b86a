// `gpubind record [-- PATH ARGUMENT...]`: the decisions of a run, made for the process in which the
// shim asks. A program that is running already names no command.

#include "cli/commands.hpp"
#include "job/family.hpp"
#include "launch/descendants.hpp"
#include "launch/handoff.hpp"
#include "launch/logging.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

// A running process asks only once it starts CUDA, which is too late to choose its GPUs.
void warn_of_unmet_pick(const Invocation& call) {
  const auto pick = std::ranges::find(call.settings, find_option("gpus"), &Setting::option);
  if (pick != call.settings.end() && !call.earlier.from_command &&
      call.request.mode != RunMode::observe)
    write_message(-1, "warning",
                  cat(pick->origin,
                      " picks GPUs for ranks, and this process did not start as one, ",
                      "so it sees them all; start it as `gpubind -- command`"));
}

Remarks placement_among(const Remarks& remarks) {
  Remarks found;
  for (const Remark& remark : remarks)
    if (remark.code == "placed")
      found.add(remark);
  return found;
}

// A Python script may set LOCAL_RANK for copies of itself, as Lightning does. Those copies, and the
// other children of that script, are its workers and no ranks.
bool is_scripts_worker(const Invocation& call, Words command) {
  return call.rank.is_bare && (is_worker_command(command) ||
                            belongs_to_copying_script(call.rank, command, call.ancestors));
}

std::string answer(Invocation& call) {
  const Words words = call.arguments.operands;
  const bool starting = !words.empty();
  const Words command = words.subspan(starting ? 1 : 0);
  const bool is_worker = is_scripts_worker(call, command);
  if (starting && is_worker && call.earlier.record)
    return changes_between(call.inherited, inherited_plan(call, true));
  Target target = examine(call, command, starting ? words[0] : "", true);
  // It is too late to make a running process a rank.
  if (is_worker || !starting)
    target = {{Role::only_preloaded}, std::move(target.program), {}};
  if (starting && call.earlier.nesting == Nesting::same)
    return needs_new_plan(call, target) || !has_stale_records(call)
               ? std::string(resume_answer)
               : changes_between(call.inherited,
                                 inherited_plan(call, is_started_by_gpu_program(call)));
  // A lease is handed to the program as a descriptor, and a launcher's arguments may be changed.
  if (starting && (target.is_rank ? call.request.free_gpus : call.earlier.moved && !call.rank))
    return std::string(resume_answer);
  if (!starting)
    warn_of_unmet_pick(call);
  Remarks remarks;
  Decision decision = decide(call, target, remarks).value();
  // The shim tells what becomes of a running process that may yet be moved.
  if (target.is_rank || (!starting && decision.plan.moves.empty())) {
    remarks = own_remarks(call, decision);
    defer_remarks(remarks, decision, call, target);
    call.report(target.is_rank ? remarks : placement_among(remarks));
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
