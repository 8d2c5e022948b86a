#include "binding/handoff.hpp"

#include "binding/confinement.hpp"
#include "binding/undo.hpp"
#include "effects/apply/record_text.hpp"
#include "system/files.hpp"

namespace gpubind {
namespace {

// Room for the text, whatever the fields of a fixed size hold.
constexpr size_t fixed_size = 1024;

bool is_spent(const Setting& setting, const Decision& decision) {
  const std::string_view name = setting.option->name;
  if (setting.option->reach != Reach::spent || decision.spends_share)
    return setting.option->reach == Reach::spent;
  return decision.job.rank &&
         (name == "gpus" ? !decision.confined_gpus.empty() : name.starts_with("local-"));
}

// The facts that would make a difference to the plan, if a program beneath had them.
Facts awaited_by(const Decision& decision, const Invocation& call) {
  if (decision.facts.has(Fact::starts_ranks))
    return {};
  Facts awaited{Fact::starts_ranks};
  const Job& job = decision.job;
  if (job.rank && call.request.view == View::automatic && !job.program.counts_devices &&
      decision.plan.gpu_count > 1)
    awaited = awaited | Facts{Fact::counts_devices};
  if (std::ranges::any_of(decision.plan.own().variables, [](const Assignment& variable) {
        return variable.is_default && variable.name == "OMP_NUM_THREADS";
      }))
    awaited = awaited | Facts{Fact::sets_threads};
  return awaited - decision.facts;
}

// Hydra's variables do not tell one job from another. If mpirun inherited them, its rank of the
// same number would be taken for the one that is dealt with already.
void forget_nameless_ranks(Environment& environment, Facts facts,
                           std::vector<std::string>& changed) {
  if (!facts.has(Fact::starts_ranks) || facts.has(Fact::counts_devices) ||
      facts.has(Fact::schedules))
    return;
  for (const JobLauncher& launcher : job_launchers())
    if (launcher.job_variables.empty() && launcher.kind != LauncherKind::manual) {
      environment.unset(launcher.rank_variable);
      changed.emplace_back(launcher.rank_variable);
    }
}

// Completes `grant` with the way back from `environment`, and writes it in there.
void add_grant(Environment& environment, Grant grant, const Invocation& call,
               std::vector<std::string> changed) {
  const Heritage& heritage = call.heritage;
  if (heritage.outer)
    for (std::string_view mark : split(heritage.outer->defaults, ','))
      changed.emplace_back(take_field(mark, ':'));
  for (const Setting& flag : call.arguments.flags) // it is to hold for a new plan too
    std::erase(changed, flag.option->variable());
  changed.insert(changed.end(), {std::string(record_variable), std::string(grant_variable)});
  environment.unset(grant_variable);
  const std::string undo = write_undo(heritage.given, environment, changed);

  mark_place(grant, environment.variables());
  grant.commanded = heritage.commanded || call.arguments.command == Command::run;
  grant.programs = call.request.programs;
  grant.undo = undo;
  size_t size = fixed_size;
  for (const auto part :
       {grant.programs, grant.seen, grant.cpus, grant.bound, grant.gpus, grant.undo})
    size += part.size();
  if (size > max_record_size)
    fail("the job is too intricate for ", grant_variable, ", whose limit is ",
         max_record_size / 1024, " KiB; give it contiguous CPUs, and nest fewer job launchers");
  std::string buffer(size, '\0');
  Writer text(buffer);
  write_grant(text, grant);
  environment.set(grant_variable, text.text());
}

} // namespace

void export_flags(Environment& environment, const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    const Option& option = *setting.option;
    if (setting.source != Setting::Source::flag || option.reach == Reach::command)
      continue;
    // The ranks may start in another directory.
    const bool is_file = option.value == "FILE" && setting.value != "example";
    const std::string path = is_file ? real_path(setting.value) : "";
    const std::string name = option.variable();
    const std::string_view earlier = option.separator.empty() ? "" : environment.text(name);
    if (earlier.empty())
      environment.set(name, path.empty() ? setting.value : path);
    else if (!earlier.ends_with(setting.value))
      environment.set(name, cat(earlier, option.separator, setting.value));
  }
}

Environment bound_environment(const Invocation& call, const Decision& decision) {
  const Placement& own = decision.plan.own();
  Environment environment = decision.job.environment;
  export_flags(environment, call.settings);
  std::vector<std::string> changed;
  std::vector<std::string> defaults;
  for (const Assignment& variable : own.variables) {
    environment.set(variable.name, variable.value);
    changed.push_back(variable.name);
    if (variable.is_default)
      defaults.push_back(default_mark(variable.name, environment));
  }
  forget_nameless_ranks(environment, decision.facts, changed);
  std::string spent(call.heritage.spent());
  for (const Setting& setting : call.settings)
    if (is_spent(setting, decision)) {
      defaults.push_back(default_mark(setting.option->variable(), environment));
      spent += cat(spent.empty() ? "" : ",", setting.option->name);
    }
  environment.set(record_variable,
                  record_text(*decision.machine, decision.job, decision.request, decision.plan,
                              environment, {join(defaults, ","), decision.had_our_policy}));

  const std::string given = cat(decision.given_cpus);
  const std::string bound = cat(own.cpus);
  const std::optional<Grant>& outer = call.heritage.outer_grant;
  add_grant(environment,
            {.head = decision.head,
             .leased = decision.leased || (outer && outer->leased),
             .facts = decision.facts,
             .awaited = awaited_by(decision, call),
             .cpus = given,
             .bound = bound,
             .gpus = decision.confined_gpus,
             .picked = decision.confined_gpus.empty() ? 0 : pick_of(call),
             .spent = spent},
            call, std::move(changed));
  return environment;
}

Environment passing_environment(const Invocation& call, Facts facts) {
  Environment environment = call.environment;
  export_flags(environment, call.settings);
  std::vector<std::string> changed;
  forget_nameless_ranks(environment, facts, changed);
  std::array<char, 1024> buffer{};
  Writer seen(buffer);
  write_seen(seen, environment.variables());
  const Grant earlier = call.heritage.undone.value_or(Grant{});
  add_grant(environment,
            {.head = true,
             .leased = earlier.leased,
             .facts = facts,
             .awaited = Facts{Fact::starts_ranks} - facts,
             .seen = seen.text(),
             .gpus = earlier.gpus,
             .picked = earlier.picked},
            call, std::move(changed));
  return environment;
}

std::string changes_between(const Environment& before, const Environment& after) {
  std::string changes;
  for (std::string_view entry : before.entries())
    if (const std::string_view name = take_field(entry, '='); !name.empty() && !after.get(name))
      changes += cat(name, '\0');
  for (const char* entry : after.entries())
    if (std::ranges::count(before.entries(), entry) == 0)
      changes += cat(entry, '\0');
  return changes + '\0';
}

} // namespace gpubind
