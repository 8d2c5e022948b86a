#include "effects/apply/handoff.hpp"

#include "system/files.hpp"

namespace gpubind {
namespace {

std::string mark_of(std::string_view name, const Environment& environment) {
  return cat(name, ":", fingerprint(environment.text(name)));
}

std::string near_table(const Machine& machine) {
  std::string table;
  const CpuSet* domain = nullptr;
  for (const Gpu& gpu : machine.gpus) {
    if (!gpu.vendor->cuda || gpu.partition > 0)
      continue;
    if (domain != nullptr)
      table += *domain == gpu.pci.near ? "," : cat("=", *domain, "/");
    append(table, gpu.pci.address);
    domain = &gpu.pci.near;
  }
  return domain != nullptr ? cat(table, "=", *domain) : "";
}

template <class Write>
std::string written(Write write) {
  // Static, so that the heap need not grow and only the pages in use are touched.
  static std::array<char, max_record_size> buffer;
  Writer out(buffer);
  write(out);
  if (out.overflowed())
    fail("the placement is too intricate for ", record_variable, ", whose limit is ",
         max_record_size / 1024, " KiB; give the job contiguous CPUs");
  return std::string(out.text());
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

  const bool cuda = job.gpus.vendor != nullptr && job.gpus.vendor->cuda;
  const bool located = std::ranges::all_of(own.gpus, &GrantedGpu::gpu);
  const std::string seen = written([&](Writer& out) { write_seen(out, environment.variables()); });
  const std::string gpus = located ? join(own.gpus, ",", identify) : "";
  const std::string default_marks = join(defaults, ",");
  const std::string near = near_table(machine);
  const Record record{
      .launcher = job.launcher,
      .rank = job.rank ? static_cast<int>(*job.rank) : -1,
      .size = job.size,
      .seen = seen,
      .pool = plan.follow ? own.cpus : plan.pool,
      .cpus = own.cpus,
      .nodes = own.memory_nodes,
      .memory = plan.memory,
      .gpus = gpus,
      .defaults = default_marks,
      .view = plan.view,
      .visible = visible_fingerprint(environment.variables()),
      .visible_count = cuda && job.rank ? own.visible_count : 0,
      .home = static_cast<int>(own.home),
      .fold_below =
          job.rank ? std::max({job.size, plan.gpu_count, static_cast<int>(*job.rank) + 1}) : 0,
      .near = near,
      .steer = request.steer,
      .peer = request.peer,
      .follow = plan.follow,
      .strict = request.strict,
      .verbose = request.verbose,
  };
  environment.set(record_variable, written([&](Writer& out) { write_record(out, record); }));
  return environment;
}

} // namespace gpubind
