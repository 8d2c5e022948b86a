#include "launch/decision.hpp"

#include "common/kernel.hpp"
#include "job/mps.hpp"
#include "job/visible.hpp"
#include "job/wrapper.hpp"
#include "launch/picked_gpus.hpp"
#include "os/cgroup.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Removes the options that shape one rank's share from `request`. In
// `gpubind --cpus-per-rank 4 -- mpirun ./a.out`, the four CPUs are meant for each rank and not for
// mpirun. The ranks still get those options, through their variables.
void leave_shares_to_ranks(Request& request, Role role) {
  Policy whole;
  whole.mode = request.mode;
  whole.vendor = request.vendor;
  whole.cpu_scope = request.cpu_scope;
  whole.leaves_omp_threads = true;
  if (role == Role::whole_job) {
    whole.gpus = request.gpus;
    whole.free_gpus = request.free_gpus;
  } else {
    // The shim may later move this process next to its GPU, and these options limit that move.
    whole.reserved_cpus = request.reserved_cpus;
    whole.reserves_in_each_l3 = request.reserves_in_each_l3;
    whole.smt = request.smt;
    whole.cores = request.cores;
    whole.fast_cpus = request.fast_cpus;
  }
  if (request.memory == MemoryMode::none)
    whole.memory = request.memory;
  static_cast<Policy&>(request) = std::move(whole);
}

bool unbinds(const Invocation& call, const Program& program) {
  return call.request.unbind || (call.rank && program.target_facts.has(Fact::serves_job));
}

// Describes this process to the code in lease/, which narrows `decision.job` to the leased GPUs.
void take_lease(Decision& decision, const Target& target, const Invocation& call) {
  const Rank& rank = target.rank;
  const bool launched =
      rank && rank.launcher->kind != LauncherKind::manual && !has_no_launcher(rank, call.ancestors);
  const auto starter = launched ? find_starter(rank, call.ancestors) : std::nullopt;
  const EarlierBinding& earlier = call.earlier;
  const bool is_new = is_new_request(call);
  // A rank that holds a lease may itself run `gpubind --gpus free`. That starts a job of its own,
  // in which the other ranks take no part. So it asks alone, and chooses among that rank's GPUs.
  const std::optional<Record>& parent = earlier.record;
  const bool alone = is_new && !earlier.lease.empty() && earlier.nesting == Nesting::same &&
                     parent && parent->rank >= 0;
  if (alone && parent->is_one_of_several() && !parent->gpus.empty())
    std::erase_if(decision.job.gpus.allowed,
                  [&](const GrantedGpu& gpu) { return !has_field(parent->gpus, identify(gpu)); });
  decision.lease = lease_gpus(
      decision.job, decision.request, *decision.machine,
      {.process = call.process,
       .launcher = starter ? call.ancestors.at(starter->depth)->process.pid : 0,
       .job = rank.job,
       .starts_ranks = target.role == Role::whole_job,
       .through_scheduler = target.program.target_facts.has(Fact::schedules),
       .launched_ranks = target.line.ranks,
       .alone = alone,
       .is_new_request = is_new,
       .is_dry_run = call.is_dry_run(),
       .inherited = std::string(earlier.lease.empty() ? earlier.launchers_lease : earlier.lease),
       .replaced = call.replaced_lease,
       .asked_at = call.asked_at,
       .on_wait =
           [&](size_t count) {
             write_message(-1, "",
                           cat("waiting for ",
                               count == 1 ? "an idle GPU" : count_of(count, "idle GPU"),
                               "; `gpubind status` shows the queue"));
             if (call.on_wait)
               call.on_wait();
           },
       .load_links = [&] { load_links(*decision.machine, call.machine_source({})); }});
}

// Handles a job launcher that a bound rank starts, as when a rank's script runs torchrun. If the
// rank saw all the job's GPUs, so does the launcher. If the rank has set a visible list since, the
// launcher sees that list, and we cannot tell which GPUs the other ranks have.
void keep_ranks_view(Decision& decision, const Invocation& call) {
  const std::optional<Record>& before = call.earlier.record;
  if (call.earlier.nesting != Nesting::same || !before || before->view != View::all ||
      decision.request.mode != RunMode::normal)
    return;
  decision.request.view = View::all;
  if (visible_fingerprint(call.inherited.variables()) != before->visible)
    decision.job.forget_other_gpus();
}

// Calls the planner. This starts no process, and changes nothing outside `decision`.
void make_plan(Decision& decision, const Target& target, const Invocation& call) {
  const Machine& machine = *decision.machine;
  const Job& job = decision.job;
  Request& request = decision.request;
  // We cannot tell whether this rank's GPUs are its own or shared with other ranks. The view
  // `own-first` suits both cases: ranks that share them each get another GPU as device 0, and a
  // rank that owns them still sees them all.
  if (job.gpus_may_be_own && request.view == View::automatic && request.mode == RunMode::normal &&
      !job.program.counts_devices && job.gpus.vendor != nullptr && job.gpus.vendor->keeps_order)
    request.view = View::own_first;
  decision.plan = place(machine, job, request);
  if (request.unbind)
    decision.plan.moves.clear();
  if (target.role == Role::only_preloaded) {
    decision.picked_gpus = call.earlier.undone ? call.earlier.undone->gpus : "";
  } else if (!request.gpus.empty() || decision.lease || call.earlier.has_own_lease()) {
    decision.requested = select_gpus(machine, job, request);
    decision.picked_gpus = name_gpus(decision.requested);
  }
}

} // namespace

Target classify_command(const Invocation& call, Words command, const std::string& path,
                        bool by_preload) {
  const Request& request = call.request;
  Program program =
      read_program(command, path, call.environment, request.programs, !request.no_shim);
  // What we knew about a wrapper script also holds for the programs that it starts, unless one of
  // the two is a job launcher.
  if (const auto& wrapper = call.earlier.undone; call.earlier.nesting == Nesting::same && wrapper &&
                                                 !wrapper->facts.has(Fact::starts_ranks) &&
                                                 !program.facts.has(Fact::starts_ranks))
    program.facts =
        program.facts | (wrapper->facts & Facts{Fact::counts_devices, Fact::sets_threads});
  program.facts =
      program.facts | facts_of_variables(call.environment.variables()) | call.facts_from_shim;
  if (const auto& record = call.earlier.record; record && call.earlier.nesting == Nesting::same)
    program.facts = program.facts | facts_against(*record, call.inherited.variables());
  const bool launches = program.target_facts.has(Fact::starts_ranks);
  LauncherLine line =
      launches ? read_launcher_line(command, call.environment, request.programs) : LauncherLine{};
  // A launcher is limited to the scheduler's grant only if all its ranks stay on this node. Other
  // nodes have grants of their own, and some launchers would copy this node's visible list to them.
  const bool has_grant = launches && request.mode == RunMode::normal &&
                         line.hosts == Hosts::this_node && has_unenforced_grant(call.environment);
  const Classification found =
      classify({.facts = program.target_facts,
                .by_preload = by_preload,
                .has_rank = static_cast<bool>(call.rank),
                .stale_rank = launches && call.rank && has_no_launcher(call.rank, call.ancestors),
                .interactive = program.interactive,
                .from_elsewhere = call.earlier.from_elsewhere,
                .unbinds = unbinds(call, program),
                .names_gpus = !request.gpus.empty(),
                .leases_gpus = request.free_gpus,
                .has_grant = has_grant,
                .starts_elsewhere = line.hosts == Hosts::other_nodes});
  return {found, std::move(program), found.is_rank ? call.rank : Rank{}, std::move(line)};
}

Decision read_job_of(const Target& target, const Invocation& call, const Machine& machine,
                     std::optional<int> imagined_ranks) {
  Decision decision;
  Job& job = decision.job;
  decision.request = call.request;
  decision.given = call.earlier.given_resources();
  // Undoing the binding is not enough for --unbind. Open MPI and Slurm had already given the rank
  // only a part of the job's CPUs, so add the CPUs of the whole job from the record.
  if (const auto& record = call.earlier.record; unbinds(call, target.program) && record) {
    decision.given.cpus |= record->pool;
    if (call.request.unbind)
      decision.given.chosen_cpus.reset();
  }
  const EarlierBinding& earlier = call.earlier;
  // A wrapper script may have set a visible list for this rank, as with
  // `export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID`. In that case, first read the job as its launcher
  // started it, and then apply the wrapper's list.
  const bool wrapped = target.role == Role::rank && !imagined_ranks && earlier.has_wrappers_list();
  const Facts facts = target.program.facts;
  const View view = call.request.view;
  const bool sees_all = view == View::automatic ? call.request.mode != RunMode::normal ||
                                                      facts.has(Fact::counts_devices) ||
                                                      call.environment.has("LOCAL_RANK")
                                                : view == View::all;
  job = read_job(
      machine, wrapped ? earlier.with_original_lists(call.environment) : call.environment,
      call.request,
      {target.rank, earlier.outer, decision.given, call.ancestors, imagined_ranks, sees_all});
  if (wrapped) {
    decision.has_wrappers_list = true;
    // A script that sets a fixed list gives every rank the same one, if they all run that script.
    // But ranks that are started by hand each have their own command line, so their lists may
    // differ.
    const bool by_hand = target.rank.is_bare || target.rank.launcher->kind == LauncherKind::manual;
    apply_wrappers_list(job, machine, call.environment, call.request,
                        !by_hand && !job.mixed_programs &&
                            earlier.undone.value_or(UndoRecord{}).facts.has(Fact::sets_one_list));
  }
  // A job launcher keeps its CPUs, since it may count them to decide how many ranks to start. Only
  // a launcher that is itself a rank, as in `srun torchrun`, is bound, and only in `normal`. In
  // `safe`, nothing tells which GPUs its ranks will use.
  job.keeps_cpus =
      target.role == Role::only_preloaded ||
      (target.role == Role::whole_job && (!target.is_rank || call.request.mode != RunMode::normal));
  job.gpus.behind_mps = job.gpus.vendor != nullptr && job.gpus.vendor->cuda &&
                        mps_may_renumber(job.environment, call.root());
  job.program.counts_devices = (target.role == Role::rank || target.role == Role::program) &&
                               (facts.has(Fact::counts_devices) || job.gpus.behind_mps || wrapped ||
                                expects_local_rank(job, target.rank, call.ancestors));
  job.program.sets_threads = facts.has(Fact::sets_threads);
  // In `safe`, gpubind gives way to any wrapper that may choose GPUs or CPUs. In `normal` the user
  // has asked for a binding. There it gives way only to a wrapper that gives each rank its own
  // visible list, and only if the shim will be there to have the rank planned for that list.
  job.program.may_place = call.request.mode == RunMode::safe
                              ? facts.has(Fact::may_place)
                              : facts.has(Fact::sets_own_list) && !call.request.no_shim;
  job.program.names_cpus = facts.has(Fact::names_cpus);
  if (call.request.omp_threads == 0)
    job.program.threads = requested_threads(job.environment.variables());
  if (job.rank && (!imagined_ranks || call.request.topology.empty()) &&
      !job.environment.has("OMP_NUM_THREADS"))
    job.cpu_quota = read_cpu_quota(call.root());
  if (target.role != Role::only_preloaded)
    keep_picked_gpus(job, decision.request, call, machine);
  return decision;
}

bool lease_and_plan(Decision& decision, const Target& target, const Invocation& call,
                    const MachineNeeds& needs) {
  Request& request = decision.request;
  if (request.free_gpus && target.role != Role::only_preloaded) {
    take_lease(decision, target, call);
    if (!decision.lease && target.role == Role::whole_job && !target.is_rank)
      return false;
    request.free_gpus = decision.lease || target.role != Role::whole_job;
  }
  if (target.role == Role::whole_job || target.role == Role::only_preloaded)
    leave_shares_to_ranks(request, target.role);
  if (target.role == Role::whole_job && target.is_rank)
    keep_ranks_view(decision, call);
  if (needs.ask_drivers && (needs.links || needs_links(decision.job, request)))
    load_links(*decision.machine, call.machine_source(needs));
  make_plan(decision, target, call);
  return true;
}

std::optional<Decision> decide(const Invocation& call, const Target& target, Remarks& remarks) {
  if (target.only_forwards_options)
    return std::nullopt;
  const Request& request = call.request;
  const MachineNeeds needs{.nic_ports =
                               target.role != Role::only_preloaded &&
                               (request.nic || !request.variables.empty() || call.is_dry_run())};
  auto machine = std::make_unique<Machine>(load_machine(call.machine_source(needs)));
  // Options such as `--gpus 2` cannot be met on a login node, which has no GPU. But a script there
  // may start ranks on nodes that do have GPUs. So for such a process, and for one that has
  // inherited the options from another node or job, an error only means that the options are left
  // to the ranks.
  const bool on_login_node = machine->gpus.empty() && machine->unlocated_gpus == 0;
  const bool may_pass =
      !target.is_rank && target.role != Role::only_preloaded &&
      (call.earlier.from_elsewhere ||
       (on_login_node && (target.role == Role::whole_job || target.program.is_script)));
  try {
    Decision decision = read_job_of(target, call, *machine);
    decision.machine = std::move(machine);
    return lease_and_plan(decision, target, call, needs) ? std::optional(std::move(decision))
                                                         : std::nullopt;
  } catch (const Error& error) {
    if (!may_pass)
      throw;
    std::string_view cause = error.what();
    remarks.add(target.role == Role::program ? Severity::note : Severity::reason,
                Code{"options-passed-on"}, take_field(cause, ';'),
                "; this node has no GPU, so the options are left to any ranks that ",
                target.program.target.empty() ? "it" : base_name(target.program.target[0]),
                " starts");
    return std::nullopt;
  }
}

} // namespace gpubind
