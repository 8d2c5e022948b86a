// `gpubind -- command`.

#include "cli/commands.hpp"
#include "common/kernel.hpp"
#include "launch/descendants.hpp"
#include "launch/exec.hpp"
#include "launch/handoff.hpp"
#include "launch/picked_gpus.hpp"
#include "launch/prepare.hpp"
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
  const Earlier& earlier = call.earlier;
  if (call.request.unbind || earlier.nesting != Nesting::same || !earlier.undone ||
      !earlier.record || earlier.record->rank < 0 || earlier.record->mode != call.request.mode ||
      earlier.record->quiet)
    return false;
  // A node's only rank may start jobs of its own. They divide its lease among them, even if they
  // ask with the same options as the rank did.
  if (call.request.free_gpus && is_new_request(call) && !earlier.record->is_one_of_several())
    return false;
  return !has_new_flags(call) && (facts & earlier.undone->replan_on).empty();
}

[[noreturn]] void start(Launch& launch) {
  if (launch.decision)
    keep_lease(launch.decision->lease.connection);
  become(launch.path, launch.command, launch.environment);
}

// The remarks that tell where a process is, now that another visible list has moved it.
Remarks news_among(const Remarks& remarks, const Invocation& call) {
  Remarks news;
  const bool has_moved = call.earlier.list_changed && call.earlier.record &&
                         call.earlier.record->cpus != get_affinity();
  for (const Remark& remark : remarks)
    if (remark.code == "mask-replaced" || (remark.code == "placed" && has_moved))
      news.add(remark);
  return news;
}

} // namespace

bool must_be_met(const Invocation& call) {
  const bool named = std::ranges::any_of(call.settings, [](const Setting& setting) {
    return setting.option->reach == Reach::spent && setting.option != find_option("map");
  });
  return call.request.strict || call.request.free_gpus || (named && call.earlier.from_command);
}

void run_command(Invocation& call) {
  const std::vector<const char*>& words = call.arguments.operands;
  if (words.empty())
    fail("no command to run; write `gpubind [options] -- command`, or see `gpubind --help`");
  if (call.request.wait && !call.request.free_gpus && call.request.gpus.empty() &&
      std::ranges::count(call.arguments.flags, find_option("wait"), &Setting::option) > 0)
    write_message(-1, "note", "--wait has nothing to wait for; add --gpus free");
  Launch launch{find_program(words[0], call.environment), {words.begin(), words.end()}};
  if (disables_all(call.inherited.variables()))
    become_unbound(call, launch.path);
  const Target target = examine(call, words, launch.path);
  if (const auto& record = call.earlier.record; record && stays_bound(call, target.program.facts)) {
    launch.environment = call.inherited;
    launch.remarks.add(Severity::reason, Code{"bound-already"}, "rank ", record->rank,
                       " is bound already, to CPUs ", record->cpus);
  } else {
    prepare_launch(launch, call, target);
    bind_for_launch(launch, call, target);
  }
  call.report(launch.remarks);
  start(launch);
}

int resume_command(Arguments arguments) {
  const std::vector<const char*> words = arguments.operands;
  if (words.size() < 2)
    fail("`gpubind resume` is for the shim to call; write `gpubind -- command`");
  const Words command = Words(words).subspan(1);
  // The shim found the program by this path, so it must not be searched for.
  const auto as_it_came = [&] {
    Launch launch{cat(contains(words[0], "/") ? "" : "./", words[0]),
                  {command.begin(), command.end()},
                  Environment(environ)};
    launch.environment.unset(undo_variable); // or the shim would come back here for ever
    return launch;
  };
  Launch launch = as_it_came();
  bool stops = false;
  try {
    const Invocation call(std::move(arguments), Environment(environ));
    stops = must_be_met(call);
    const Target target = examine(call, command, launch.path);
    // A new rank comes here to take its lease. A process that is planned again has printed its
    // remarks already, so it prints only what has changed.
    const bool is_new = call.earlier.nesting != Nesting::same && target.is_rank;
    if (is_new || needs_new_plan(call, target)) {
      prepare_launch(launch, call, target);
      bind_for_launch(launch, call, target);
      const Remarks& remarks = launch.remarks;
      const bool prints_all = is_new || call.request.strict || call.request.verbose;
      call.report(prints_all ? remarks : news_among(remarks, call));
    }
  } catch (const Error& error) {
    if (stops)
      throw;
    write_message(-1, "warning", cat(error.what(), " (the program runs as it is)"));
    launch = as_it_came();
  }
  start(launch);
}

} // namespace gpubind
