#include "effects/apply/handoff.hpp"

#include "effects/apply/record_text.hpp"
#include "system/files.hpp"

namespace gpubind {
namespace {

std::string mark_of(std::string_view name, const Environment& environment) {
  return cat(name, ":", fingerprint(environment.text(name)));
}

} // namespace

std::optional<Record> read_outer_record(const Environment& environment) {
  const std::string_view text = environment.text(record_variable);
  const auto record = parse_record(text);
  if (!record && !text.empty())
    fail(record_variable, " is damaged or from another version of gpubind; unset it");
  return record && !record->cpus.empty() ? record : std::nullopt;
}

void drop_defaults(Environment& environment, const Record& outer) {
  for (const std::string_view mark : split(outer.defaults, ',')) {
    const std::string_view name = mark.substr(0, mark.find(':'));
    if (mark == mark_of(name, environment)) // otherwise the user has set it since
      environment.unset(name);
  }
}

void export_flags(Environment& environment, const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    if (setting.source != Setting::Source::flag || setting.option->reach == Reach::command)
      continue;
    // The ranks may start in another directory.
    const bool is_file = setting.option->value == "FILE" && setting.value != "example";
    const std::string path = is_file ? real_path(setting.value) : "";
    environment.set(setting.option->variable(), path.empty() ? setting.value : path);
  }
}

Environment bound_environment(const Machine& machine, const Job& job, const Request& request,
                              const std::vector<Setting>& settings, const Plan& plan) {
  const Placement& own = plan.own();
  Environment environment = job.environment;
  export_flags(environment, settings);
  std::vector<std::string> defaults;
  for (const Assignment& variable : own.variables) {
    environment.set(variable.name, variable.value);
    if (variable.is_default)
      defaults.push_back(mark_of(variable.name, environment));
  }
  for (const Setting& setting : settings)
    if (setting.option->reach == Reach::spent)
      defaults.push_back(mark_of(setting.option->variable(), environment));

  environment.set(record_variable,
                  record_text(machine, job, request, plan, environment, {join(defaults, ",")}));
  return environment;
}

} // namespace gpubind
