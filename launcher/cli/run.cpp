// `gpubind -- command`, and `gpubind resume`, by which the shim has a program placed that the
// first plan did not foresee.

#include "cli/commands.hpp"
#include "common/kernel.hpp"
#include "job/program.hpp"
#include "launch/descendants.hpp"
#include "launch/exec.hpp"
#include "launch/gpu_request.hpp"
#include "launch/handoff.hpp"
#include "launch/logging.hpp"
#include "launch/picked_gpus.hpp"
#include "launch/unbound.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

struct Launch {
  std::string path;
  std::vector<std::string> command;
  Environment environment;
  Descriptor lease = Descriptor();
};

std::string_view name_of(const Program& program) {
  return program.target.empty() ? "the command" : base_name(program.target[0]);
}

void print_as_is(const Invocation& call, std::string_view what) {
  if (call.request.json)
    print_own_placement(call, {});
  else
    print(cat(what, "\n"));
}

void prepare_launcher(Launch& launch, const Invocation& call, const Target& target,
                      Remarks& remarks) {
  const std::string_view name = name_of(target.program);
  remarks.add(Severity::reason, Code{"job-launcher"}, name, " starts ranks, which the shim binds");
  if (!call.request.no_shim)
    preload_shim(launch.environment, Severity::degraded, remarks);
  else if (std::ranges::count(launch.command, "gpubind", base_name) == 0)
    remarks.add(Severity::degraded, Code{"nothing-binds"},
                "with --no-shim nothing binds the ranks that ", name,
                " starts; put gpubind after the launcher, as in `mpirun gpubind -- ./a.out`");
  forward_variables(launch.command, launch.path, launch.environment);
}

// Binds this process, and fills in the launch. Under --dry-run it only prints.
Remarks prepare(Launch& launch, const Invocation& call, const Target& target) {
  const Request& request = call.request;
  const Program& program = target.program;
  Remarks remarks;
  std::optional<Decision> decision = decide(call, target, remarks);
  check_request_holds(call, target, decision.has_value());
  // A launcher's ranks will say what is wrong with their own plans.
  if (decision && (target.is_rank || target.role != Role::launcher)) {
    remarks.add_all(own_remarks(call, *decision));
    defer_remarks(remarks, *decision, call, target);
  }
  // The ranks could only warn of a bad file, and by then the job would be running.
  if (!decision && !request.topology.empty())
    load_machine(call.machine_source({.ask_drivers = false}));
  launch.environment = decision ? bound_environment(call, target, *decision)
                                : passing_environment(call, program.facts);
  if (!decision || program.target_facts.has(Fact::starts_ranks))
    prepare_launcher(launch, call, target, remarks);
  else if (!request.no_shim)
    preload_shim(launch.environment, Severity::note, remarks);
  if (!program.unbound_launcher.empty() && request.mode != RunMode::observe)
    remarks.add(Severity::degraded, Code{"preload-replaced"}, name_of(program),
                " replaces LD_PRELOAD before it starts ", program.unbound_launcher,
                ", so nothing binds the ranks; add to it instead, as in ",
                "LD_PRELOAD=$LD_PRELOAD:libjemalloc.so");
  check_logging(call, remarks);

  if (request.dry_run) {
    call.report(remarks);
    if (decision)
      print_own_placement(call, decision->plan);
    else
      print_as_is(call, cat(name_of(program), " starts the ranks, which the shim binds"));
  } else if (decision) {
    bind_this_process(decision->plan, decision->request, decision->given.our_policy, remarks);
    launch.lease = std::move(decision->lease.connection);
    call.check(remarks);
    log_start(call, target, launch.environment);
  } else if (call.earlier.undone) {
    const Given given = call.earlier.given_state();
    unbind_this_process(given.cpus, given.our_policy && !call.earlier.outer);
  }
  return remarks;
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

[[noreturn]] void start(Launch& launch) {
  keep_lease(launch.lease);
  become(launch.path, launch.command, launch.environment);
}

std::vector<const Setting*> new_flags(const Invocation& call) {
  Environment asked = call.inherited;
  export_flags(asked, call.settings);
  std::vector<const Setting*> found;
  for (const Setting& flag : call.arguments.flags)
    if (const std::string name = flag.option->variable();
        asked.text(name) != call.inherited.text(name))
      found.push_back(&flag);
  return found;
}

// Whether this process belongs to a bound rank whose plan stands.
bool stays_bound(const Invocation& call, Facts facts) {
  const Earlier& earlier = call.earlier;
  if (call.request.unbind || earlier.nesting != Nesting::same || !earlier.record ||
      earlier.record->rank < 0 || earlier.record->mode != call.request.mode ||
      earlier.record->quiet)
    return false;
  if (!earlier.undone) // an older gpubind left no way back
    return !facts.has(Fact::starts_ranks);
  // The jobs that a node's only rank starts divide its lease, even if they repeat its options.
  if (call.request.free_gpus && is_new_request(call) && !earlier.record->is_one_of_several())
    return false;
  return !call.request.dry_run && new_flags(call).empty() &&
         (facts & earlier.undone->replan_on).empty();
}

int pass_through_bound(const Invocation& call, const Record& record, const Launch& launch) {
  Remarks remarks;
  const std::string what = cat("rank ", record.rank, " is bound already, to CPUs ", record.cpus);
  remarks.add(Severity::reason, Code{"bound-already"}, what);
  for (const Setting* flag : new_flags(call))
    if (!has_field("--verbose,--strict,--no-shim", flag->origin))
      remarks.add(Severity::degraded, Code{"option-too-late"}, flag->origin, " comes too late, as ",
                  what, "; give it to the first gpubind, or export ", flag->option->variable());
  call.report(remarks);
  if (!call.request.dry_run)
    become(launch.path, launch.command, call.inherited);
  print_as_is(call, what);
  return 0;
}

} // namespace

bool must_be_met(const Invocation& call) {
  const bool named = std::ranges::any_of(call.settings, [](const Setting& setting) {
    return setting.option->reach == Reach::spent && setting.option != find_option("map");
  });
  return call.request.strict || call.request.free_gpus || (named && call.earlier.from_command);
}

int run_command(Invocation& call) {
  const std::vector<const char*>& words = call.arguments.operands;
  if (words.empty() && !call.request.dry_run)
    fail("no command to run; write `gpubind [options] -- command`, or see `gpubind --help`");
  if (call.request.wait && !call.request.free_gpus && call.request.gpus.empty() &&
      std::ranges::count(call.arguments.flags, find_option("wait"), &Setting::option) > 0)
    write_message(-1, "note", "--wait has nothing to wait for; add --gpus free");
  Launch launch{words.empty() ? "" : find_program(words[0], call.environment),
                {words.begin(), words.end()},
                {}};
  if (disables_all(call.inherited.variables()) && !call.request.dry_run)
    become_unbound(call, launch.path);
  const Target target = examine(call, words, launch.path);
  if (stays_bound(call, target.program.facts))
    return pass_through_bound(call, *call.earlier.record, launch);
  const Remarks remarks = prepare(launch, call, target);
  if (call.request.dry_run)
    return 0;
  call.report(remarks);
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
      const Remarks remarks = prepare(launch, call, target);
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
