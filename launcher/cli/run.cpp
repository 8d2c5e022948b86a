#include "cli/run.hpp"

#include "launch/exec.hpp"
#include "launch/picked_gpus.hpp"
#include "launch/prepare.hpp"
#include "launch/program_environment.hpp"
#include "launch/remarks.hpp"
#include "launch/unbound.hpp"

namespace gpubind {
namespace {

// Whether a flag asks for anything that the inherited variables do not say already.
bool has_new_flags(const Invocation& call) {
  Environment asked = call.inherited;
  export_flags(asked, call.settings);
  return std::ranges::any_of(call.arguments.flags, [&](const Setting& flag) {
    const std::string name = flag.option->variable();
    return asked.text(name) != call.inherited.text(name);
  });
}

// Whether this process belongs to a rank that is bound already, and whose plan still fits. That is
// so in `gpubind -- mpirun gpubind -- ./a.out`, where a wrapper repeats the prefix.
bool stays_bound(const Invocation& call, Facts facts) {
  const EarlierBinding& earlier = call.earlier;
  if (call.request.unbind || earlier.nesting != Nesting::same || !earlier.record ||
      earlier.record->rank < 0 || earlier.record->mode != call.request.mode ||
      earlier.record->quiet)
    return false;
  // A node's only rank may start jobs of its own. They divide its lease among them, even if they
  // ask with the same options as the rank did.
  if (call.request.free_gpus && is_new_request(call) && !earlier.record->is_one_of_several())
    return false;
  // If a wrapper has dropped GPUBIND_JOB, only a job launcher is a reason to plan again.
  const Facts replan_on = earlier.undone ? earlier.undone->replan_on : Facts{Fact::starts_ranks};
  return !has_new_flags(call) && (facts & replan_on).empty();
}

} // namespace

void run_command(Invocation& call) {
  const std::vector<const char*>& words = call.arguments.operands;
  if (words.empty())
    fail("no command to run; write `gpubind [options] -- command`, or see `gpubind --help`");
  note_needless_wait(call);
  Launch launch{find_program(words[0], call.environment), {words.begin(), words.end()}};
  if (disables_all(call.inherited.variables()))
    execute_unbound(call, launch.path);
  const Target target = classify_command(call, words, launch.path);
  if (const auto& record = call.earlier.record; record && stays_bound(call, target.program.facts)) {
    launch.environment = call.inherited;
    launch.remarks.add(Severity::reason, Code{"bound-already"}, "rank ", record->rank,
                       " is bound already, to CPUs ", record->cpus);
  } else {
    prepare_launch(launch, call, target);
    bind_for_launch(launch, call, target);
  }
  call.report(launch.remarks);
  if (launch.decision)
    keep_lease(launch.decision->lease.connection);
  execute(launch.path, launch.command, launch.environment);
}

} // namespace gpubind
