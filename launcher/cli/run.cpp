// `gpubind -- command`, and `gpubind resume`, by which the shim has a program placed that the
// first plan did not foresee.

#include "cli/commands.hpp"
#include "job/program.hpp"
#include "launch/exec.hpp"
#include "launch/handoff.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

struct Launch {
  std::string path;
  std::vector<std::string> command;
  Environment environment;
};

void print_as_is(const Invocation& call, std::string_view what) {
  if (call.request.json)
    print_own_placement(call, {});
  else
    print(cat(what, "\n"));
}

// Without the shim, ranks are bound only by a gpubind behind their launcher.
void warn_if_nothing_binds(const Launch& launch, Remarks& remarks) {
  if (std::ranges::count(launch.command, "gpubind", base_name) == 0)
    remarks.add(Severity::degraded, Code{"nothing-binds"},
                "with --no-shim nothing binds the ranks that ", base_name(launch.path),
                " starts; put gpubind after the launcher, as in `mpirun gpubind -- ./a.out`");
}

void prepare_launcher(Launch& launch, const Invocation& call, Remarks& remarks) {
  const std::string_view name = base_name(launch.path);
  remarks.add(Severity::reason, Code{"job-launcher"}, name, " starts ranks, which the shim binds");
  if (call.request.no_shim)
    warn_if_nothing_binds(launch, remarks);
  else
    preload_shim(launch.environment, Severity::degraded, remarks);
  forward_variables(launch.command, launch.path, launch.environment);
}

// Binds this process, and fills in the launch. Under --dry-run it only prints.
Remarks prepare(Launch& launch, const Invocation& call, const Occasion& occasion) {
  const Request& request = call.request;
  const std::optional<Decision> decision = decide(call, occasion);
  const Facts facts = decision ? decision->facts : facts_of(call, occasion);
  // The ranks will say what is wrong with their own plans.
  const bool provisional = decision && decision->provisional;
  Remarks remarks = decision && !provisional ? own_remarks(*decision) : Remarks{};
  // The ranks could only warn of a bad file, and by then the job would be running.
  if (!decision && !request.topology.empty())
    load_machine(call, {.ask_drivers = false});
  launch.environment =
      decision ? bound_environment(call, *decision) : passing_environment(call, facts);
  if (!decision || facts.has(Fact::starts_ranks))
    prepare_launcher(launch, call, remarks);
  else if (!request.no_shim)
    preload_shim(launch.environment, Severity::note, remarks);
  else if (provisional)
    warn_if_nothing_binds(launch, remarks);

  if (request.dry_run) {
    call.report(remarks);
    if (decision)
      print_own_placement(call, decision->plan);
    else
      print_as_is(call, cat(base_name(launch.path), " starts the ranks, which the shim binds"));
  } else if (decision) {
    bind_this_process(decision->plan, decision->request, decision->had_our_policy, remarks);
  } else if (call.heritage.undone) {
    const Given given = call.heritage.given_state();
    unbind_this_process(given.cpus, given.our_policy && !call.heritage.outer);
  }
  return remarks;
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
bool stays_bound(const Invocation& call, const Occasion& occasion) {
  const Heritage& heritage = call.heritage;
  if (heritage.standing != Standing::same || !heritage.record || heritage.record->rank < 0)
    return false;
  if (!heritage.undone) // an older gpubind left no way back
    return !facts_of(call, occasion).has(Fact::starts_ranks);
  return !call.request.dry_run && new_flags(call).empty() &&
         (facts_of(call, occasion) & heritage.undone->awaited).empty();
}

int pass_through_bound(const Invocation& call, const Record& record, Launch launch) {
  Remarks remarks;
  const std::string what = cat("rank ", record.rank, " is bound already, to CPUs ", record.cpus);
  remarks.add(Severity::reason, Code{"bound-already"}, what);
  for (const Setting* flag : new_flags(call))
    if (!has_field("--verbose,--strict,--no-shim", flag->origin))
      remarks.add(Severity::degraded, Code{"option-too-late"}, flag->origin, " comes too late, as ",
                  what, "; give it to the first gpubind, or export ", flag->option->variable());
  call.report(remarks);
  if (!call.request.dry_run)
    become(launch.path, std::move(launch.command), call.inherited);
  print_as_is(call, what);
  return 0;
}

} // namespace

Remarks own_remarks(const Decision& decision) {
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  Remarks remarks;
  if (plan.own_row == 0 || decision.request.strict || decision.request.verbose)
    remarks = plan.remarks;
  remarks.add_all(own.remarks);
  remarks.add(Severity::reason, Code{"placed"}, "GPUs ",
              own.gpus.empty() ? "none" : join(own.gpus, ",", identify), ", CPUs ", own.cpus,
              ", memory ", word_for(plan.memory), " ", own.memory_nodes);
  return remarks;
}

bool must_be_met(const Invocation& call) {
  const bool named = std::ranges::any_of(call.settings, [](const Setting& setting) {
    return setting.option->reach == Reach::spent && setting.option != find_option("map");
  });
  return call.request.strict || call.request.free_gpus || (named && call.heritage.commanded);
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
  const Occasion occasion{.command = words, .path = launch.path, .pretends = call.request.dry_run};
  if (const auto& record = call.heritage.record; record && stays_bound(call, occasion))
    return pass_through_bound(call, *record, std::move(launch));
  const Remarks remarks = prepare(launch, call, occasion);
  if (call.request.dry_run)
    return 0;
  call.report(remarks);
  become(launch.path, std::move(launch.command), launch.environment);
}

int resume_command(Arguments arguments) {
  const std::vector<const char*> words = arguments.operands;
  if (words.size() < 2)
    fail("`gpubind resume` is for the shim to call; write `gpubind -- command`");
  const Words command = Words(words).subspan(1);
  // The shim found the program by this path, so it must not be searched for.
  const Launch as_it_came{cat(contains(words[0], "/") ? "" : "./", words[0]),
                          {command.begin(), command.end()},
                          Environment(environ)};
  Launch launch = as_it_came;
  bool stops = false;
  try {
    const Invocation call(std::move(arguments), as_it_came.environment);
    stops = must_be_met(call);
    const Occasion occasion{.command = command, .path = launch.path};
    // If the shim has seen something that is not seen here, it would come back for ever.
    const std::optional<UndoRecord>& earlier = call.heritage.undone;
    if (!call.heritage.moved &&
        (!earlier || (facts_of(call, occasion) & earlier->awaited).empty())) {
      launch.environment.unset(undo_variable);
      become(launch.path, std::move(launch.command), launch.environment);
    }
    const Remarks remarks = prepare(launch, call, occasion);
    // The first plan has said the like already.
    if (call.request.strict || call.request.verbose)
      call.report(remarks);
  } catch (const Error& error) {
    if (stops)
      throw;
    write_message(-1, "warning", cat(error.what(), " (the program runs as it is)"));
    launch = as_it_came;
    launch.environment.unset(undo_variable);
  }
  become(launch.path, std::move(launch.command), launch.environment);
}

} // namespace gpubind
