#include "launch/program_environment.hpp"

#include "common/record.hpp"
#include "job/adapter.hpp"
#include "launch/gpu_request.hpp"
#include "launch/logging.hpp"
#include "launch/picked_gpus.hpp"
#include "launch/undo.hpp"
#include "os/files.hpp"
#include "planner/near.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Returns the text that `write` produces. `variable` is only for the message if it is too long.
template <class Write>
std::string text_of_record(std::string_view variable, Write write) {
  // A static buffer needs no allocation and no clearing, so a launch pays only for the pages it
  // uses.
  static std::array<char, max_record_size> buffer;
  Writer out(buffer);
  write(out);
  if (out.overflowed())
    fail("the job is too intricate for ", variable, ", whose limit is ", max_record_size / 1024,
         " KiB; give it contiguous CPUs, and nest fewer job launchers");
  return std::string(out.text());
}

// Returns whether this plan uses up an option that must be applied only once, such as --cpus. The
// plan of a rank or a plain program uses up all such options. A job launcher leaves them to its
// ranks. But if the launcher is itself a rank, it does use up --gpus, --local-rank and
// --local-size.
bool is_applied_here(const Setting& setting, const Target& target, const Decision& decision) {
  const std::string_view name = setting.option->name;
  if (setting.option->reach != Reach::applied_once || target.role == Role::rank ||
      target.role == Role::program)
    return setting.option->reach == Reach::applied_once;
  return decision.job.rank &&
         (name == "gpus" ? !decision.picked_gpus.empty() : name.starts_with("local-"));
}

// Returns the value of `UndoRecord::replan_on`: the facts that this program lacks, and that would
// have changed its plan. For example, a rank's shell script sees only its own GPU. If it then runs
// `exec python`, the fact `counts_devices` leads to a new plan in which it sees all the job's GPUs.
Facts facts_to_replan_on(const Target& target, const Decision& decision, const Invocation& call) {
  if (target.program.facts.has(Fact::starts_ranks))
    return {};
  Facts replan_on{Fact::starts_ranks};
  const Job& job = decision.job;
  if (job.rank)
    replan_on = replan_on | Facts{Fact::serves_job};
  if (job.rank && decision.plan.view != View::all && decision.plan.gpu_count > 1)
    replan_on = replan_on | Facts{Fact::names_mps_daemon};
  if (job.rank && call.request.view == View::automatic && !job.program.counts_devices &&
      call.request.mode == RunMode::normal && decision.plan.gpu_count > 1)
    replan_on = replan_on | Facts{Fact::counts_devices, Fact::hides_shim};
  if (std::ranges::any_of(decision.plan.own().variables, [](const Assignment& variable) {
        return variable.is_default && variable.name == "OMP_NUM_THREADS";
      }))
    replan_on = replan_on | Facts{Fact::sets_threads};
  // A script may go on to bind its memory, or to set OpenMP's variables, in a way that was written
  // for the CPUs that it had before gpubind. That matters if gpubind has changed those CPUs without
  // being asked for a share. Ranks whose launcher gave them separate CPUs are a special case. They
  // have about as many CPUs as before, and either all of them must go back to the old ones or none.
  const CpuSet& cpus = decision.plan.own().cpus;
  const bool by_default = !names_a_share(decision.request) && decision.request.cpus.empty();
  if (by_default && cpus != decision.given.cpus) {
    replan_on = replan_on | Facts{Fact::names_cpus};
    if (!call.request.memory && (!job.has_separate_masks() || call.request.mode == RunMode::safe))
      replan_on = replan_on | Facts{Fact::binds_memory};
    if (!job.has_separate_masks() && call.request.omp_threads == 0 &&
        job.program.threads <= cpus.count())
      replan_on = replan_on | Facts{Fact::has_more_threads};
  }
  return replan_on - target.program.facts;
}

// Removes some inherited rank variables before a launcher such as mpirun starts, and adds their
// names to `changed`. The variables of MPICH's Hydra have no job id. So if a bound rank 0 ran
// mpirun, the new job's rank 0 would look just like the old one, and would not be planned.
void unset_ranks_without_job_id(Environment& environment, Facts facts,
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

// Fills in the rest of `undo_record`, and writes it into `environment` as GPUBIND_JOB. `changed`
// names the variables that undoing the binding is to restore.
void add_undo_record(Environment& environment, UndoRecord undo_record, const Invocation& call,
                     std::vector<std::string> changed) {
  const EarlierBinding& earlier = call.earlier;
  if (earlier.outer)
    for (std::string_view mark : split(earlier.outer->defaults, ','))
      changed.emplace_back(take_field(mark, ':'));
  // The variables that carry the user's flags are never undone, since a new plan must obey them
  // too.
  for (const Setting& flag : call.arguments.flags)
    std::erase(changed, flag.option->variable());
  changed.insert(changed.end(), {std::string(record_variable), std::string(undo_variable)});
  environment.unset(undo_variable);
  const std::string undo = write_undo(earlier.environment, environment, changed);

  mark_place(undo_record, environment.variables());
  // A batch job that was submitted from a Slurm step inherits that step's id, and its own first
  // step may get the same id. The ids could then not tell the batch script from that step. So leave
  // them out, which makes `holds_here` go by the scheduler's start marks alone.
  if (undo_record.is_job_parent &&
      (earlier.from_elsewhere || (earlier.undone && earlier.undone->allocation == 0)))
    undo_record.allocation = 0;
  undo_record.from_command = earlier.from_command || call.arguments.command == Command::run;
  undo_record.programs = call.request.programs;
  undo_record.undo = undo;
  set_undo_record(environment, undo_record);
}

// Returns the rows as a table that `find_gpu` can read. Neighbouring GPUs with the same CPUs share
// an entry. Only NVIDIA's GPUs are listed, and a partitioned one only once.
std::string table_text(const std::vector<Move>& rows) {
  std::string table;
  std::string last;
  for (const auto& [gpu, cpus, threads] : rows) {
    if (!gpu->vendor->cuda || gpu->partition > 0)
      continue;
    std::string entry = cat("=", cpus, "=", threads);
    if (!table.empty())
      table += entry == last ? "," : last + "/";
    append(table, gpu->pci.address);
    last = std::move(entry);
  }
  return table + last;
}

std::string near_table(const Machine& machine) {
  std::vector<Move> rows;
  for (const Gpu& gpu : machine.gpus)
    rows.push_back({&gpu, rows.empty() || rows.back().gpu->pci.near != gpu.pci.near
                              ? cpus_around(machine, gpu)
                              : rows.back().cpus});
  return table_text(rows);
}

// Returns whether another visible list would change the plan, or the shim's messages. If so, the
// shim asks again when a script sets one.
bool watches_gpu_lists(const Target& target, const Decision& decision) {
  if (decision.request.mode == RunMode::observe || decision.job.gpus.vendor == nullptr)
    return false;
  return target.role == Role::rank ||
         (target.role == Role::program && !decision.job.scheduled && decision.picked_gpus.empty());
}

// Returns the value of `Record::other_ranks_gpus`. If the number of ranks is not known, only the
// ranks below this one count, since those above it may not exist.
std::string others_gpus(const Job& job, const Plan& plan) {
  std::vector<std::string> taken;
  for (const Placement& other : plan.ranks)
    if (job.rank && other.rank && other.rank != job.rank && (job.size > 0 || other.rank < job.rank))
      for (const GrantedGpu& granted : other.gpus)
        if (granted.gpu != nullptr && std::ranges::count(taken, identify(granted)) == 0)
          taken.push_back(identify(granted));
  return join(taken, ",");
}

// Writes GPUBIND_STATE into `environment`, which must already hold the plan's variables.
void add_record(Environment& environment, const Invocation& call, const Target& target,
                const Decision& decision, std::string_view defaults) {
  const Machine& machine = *decision.machine;
  const Job& job = decision.job;
  const Request& request = decision.request;
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  const bool cuda = job.gpus.vendor != nullptr && job.gpus.vendor->cuda;
  const std::string seen = seen_ranks(environment);
  const auto [gpus, uuids] = identities_of(own.gpus);
  const std::string names = join(own.gpus, ",", &GrantedGpu::name);
  const std::string taken = others_gpus(job, plan);
  const bool hip = job.gpus.vendor != nullptr && job.gpus.vendor->name == "amd";
  const std::string near = near_table(machine);
  const std::string order = job.rank && plan.view != View::all &&
                                    call.request.view == View::automatic &&
                                    request.gpus_per_rank == 0
                                ? join(plan.gpus, ",", identify)
                                : "";
  const std::string moves = table_text(plan.moves);
  const std::optional<Remark>& deferred = decision.deferred;
  const std::string remark =
      deferred ? cat(word_for(deferred->severity), "|", replace_all(deferred->text, ";", "|")) : "";
  const bool has_own_share = !job.rank && names_a_share(request) && !job.keeps_cpus;
  const int seen_count = job.rank && !plan.keeps_view ? own.visible_count : 0;
  Record record{
      .mode = request.mode,
      .launcher = job.launcher,
      .rank = job.rank ? static_cast<int>(*job.rank) : -1,
      .size = job.size,
      .seen = seen,
      .worker = target.role == Role::only_preloaded && call.rank.is_bare,
      .mixed_programs = job.mixed_programs,
      .pool = has_own_share ? own.cpus : plan.pool,
      .cpus = own.cpus,
      .nodes = own.memory_nodes,
      .memory = plan.memory,
      .gpus = gpus,
      .uuids = uuids,
      .names = names,
      .other_ranks_gpus = taken,
      .defaults = defaults,
      .view = plan.view,
      .visible = visible_fingerprint(environment.variables()),
      .visible_count = cuda ? seen_count : 0,
      .hip_count = hip ? seen_count : 0,
      .home = static_cast<int>(own.home),
      .fold_below =
          job.rank ? std::max({job.size, plan.gpu_count, static_cast<int>(*job.rank) + 1}) : 0,
      .original_order = order,
      .grant = target.role == Role::only_preloaded ? "" : job.gpus.grant,
      .near = near,
      .moves = moves,
      .only_workers_move = plan.only_workers_move,
      .moves_memory = plan.moves_memory,
      .steer = request.steer,
      .peer = request.peer,
      .render = request.render,
      .strict = request.strict,
      .quiet = call.by_site_default && !request.strict,
      .shows_place = request.shows_place,
      .verbose = request.verbose,
      .remark = remark,
      .remark_is_on_gpu = deferred && deferred->code == "far-cpus",
  };
  // A wrapper may hide all GPUs from CUDA with an empty visible list, as those of some simulators
  // do. The rank is then still to render on the GPU of its first plan. If the wrapper's list has
  // several GPUs, the program is left to choose where it renders.
  if (const auto& first = call.earlier.record; decision.has_wrappers_list && first) {
    if (const auto list = job.environment.get("CUDA_VISIBLE_DEVICES");
        list && (trim(*list).empty() || trim(*list) == "-1"))
      std::tie(record.gpus, record.uuids, record.names) =
          std::tie(first->gpus, first->uuids, first->names);
    else if (job.gpus.allowed.size() != 1)
      record.render = RenderMode::off;
  }
  const RequestFields requested(call, decision);
  requested.add_to(record);
  const LogFields logging(call, target, decision);
  logging.add_to(record);
  set_record(environment, record);
}

} // namespace

std::string seen_ranks(const Environment& environment) {
  return text_of_record(record_variable,
                        [&](Writer& out) { write_seen(out, environment.variables()); });
}

void set_record(Environment& environment, const Record& record) {
  environment.set(record_variable,
                  text_of_record(record_variable, [&](Writer& out) { write_record(out, record); }));
}

void set_undo_record(Environment& environment, const UndoRecord& record) {
  environment.set(undo_variable, text_of_record(undo_variable, [&](Writer& out) {
                    write_undo_record(out, record);
                  }));
}

void export_flags(Environment& environment, const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    const Option& option = *setting.option;
    if (setting.source != Setting::Source::flag || option.reach == Reach::command)
      continue;
    // Make a path absolute, because the ranks may start in another directory.
    std::string value = names_file(setting) ? real_path(setting.value) : setting.value;
    // `real_path` returns an empty string for a file that does not exist yet, such as a new log.
    if (value.empty())
      value = from_root(trim(setting.value));
    const std::string name = option.variable();
    // Some options collect all their values. For those, add to the inherited value.
    const std::string_view earlier = option.separator.empty() ? "" : environment.text(name);
    if (earlier.empty())
      environment.set(name, value);
    else if (!earlier.ends_with(setting.value))
      environment.set(name, cat(earlier, option.separator, setting.value));
  }
}

Environment bound_environment(const Invocation& call, const Target& target,
                              const Decision& decision) {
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
  unset_ranks_without_job_id(environment, target.program.facts, changed);
  std::string applied_options(call.earlier.applied_options());
  for (const Setting& setting : call.settings)
    if (is_applied_here(setting, target, decision)) {
      defaults.push_back(default_mark(setting.option->variable(), environment));
      applied_options += cat(applied_options.empty() ? "" : ",", setting.option->name);
    }
  add_record(environment, call, target, decision, join(defaults, ","));

  // Note the visible lists in GPUBIND_JOB even if gpubind has left them alone, so that a later
  // gpubind can tell whether a script has changed one.
  const bool watches_lists = watches_gpu_lists(target, decision);
  if (watches_lists)
    for (const std::string_view name : list_variables(*decision.job.gpus.vendor))
      changed.emplace_back(name);
  const std::string given = cat(decision.given.cpus);
  const std::string bound = cat(own.cpus);
  add_undo_record(environment,
                  {.is_job_parent = !target.is_rank || target.rank.is_bare,
                   .lease = decision.lease ? decision.lease.tag : call.earlier.lease,
                   .facts = target.program.facts,
                   .replan_on = facts_to_replan_on(target, decision, call),
                   .lists = watches_lists ? gpu_lists_fingerprint(environment.variables()) : 0,
                   .cpus = given,
                   .bound = bound,
                   .gpus = decision.picked_gpus,
                   .gpus_option = decision.picked_gpus.empty() ? 0 : gpus_option_fingerprint(call),
                   .applied_options = applied_options},
                  call, std::move(changed));
  return environment;
}

Environment forwarding_environment(const Invocation& call, Facts facts) {
  Environment environment = call.environment;
  export_flags(environment, call.settings);
  std::vector<std::string> changed;
  unset_ranks_without_job_id(environment, facts, changed);
  const std::string seen = seen_ranks(environment);
  const UndoRecord earlier = call.earlier.undone.value_or(UndoRecord{});
  add_undo_record(environment,
                  {.is_job_parent = true,
                   .lease = earlier.lease,
                   .facts = facts,
                   .replan_on = Facts{Fact::starts_ranks} - facts,
                   .seen = seen,
                   .gpus = earlier.gpus,
                   .gpus_option = earlier.gpus_option},
                  call, std::move(changed));
  return environment;
}

} // namespace gpubind
