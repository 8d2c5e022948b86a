#include "launch/decision.hpp"

#include "common/wrappers.hpp"
#include "job/program.hpp"
#include "launch/picked_gpus.hpp"
#include "lease/job_lease.hpp"
#include "machine/drivers.hpp"
#include "os/cgroup.hpp"
#include "planner/steps.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

enum class Role {
  program,   // gets its share, as a rank or as the head of a job
  launcher,  // gets the share of all the ranks that it will start
  bystander, // keeps all that it has
};

struct Subject {
  Rank rank = {};
  Role role = Role::program;
  Facts facts = {};
  bool may_start_ranks = false;
  std::optional<int> imagined_ranks = {};
};

// The options that shape one rank's share are left for the ranks.
void leave_shares_to_ranks(Request& request, Role role) {
  Policy whole;
  whole.vendor = request.vendor;
  whole.cpu_scope = request.cpu_scope;
  whole.leaves_omp_threads = true;
  if (role == Role::launcher) {
    whole.gpus = request.gpus;
    whole.free_gpus = request.free_gpus;
  } else {
    // A process that follows its GPU stays within these.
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

// Returns false if the lease is left to the ranks.
bool lease(Decision& decision, const Invocation& call, const Occasion& occasion,
           const Subject& subject) {
  const Heritage& heritage = call.heritage;
  const bool launched = subject.rank && subject.rank.launcher->kind != LauncherKind::manual &&
                        !has_no_launcher(subject.rank, call.ancestors);
  const auto starter = launched ? find_starter(subject.rank, call.ancestors) : std::nullopt;
  const Claimant claimant{
      .process = occasion.process > 0 ? occasion.process : getpid(),
      .launcher = starter ? call.ancestors.at(starter->depth)->process.pid : 0,
      .job = subject.rank.job,
      .starts_ranks = subject.may_start_ranks,
      .pretends = occasion.pretends,
      .inherits = (heritage.undone && heritage.undone->leased) ||
                  (heritage.outer_grant && heritage.outer_grant->leased),
      .through_scheduler = (subject.facts | facts_of_words(occasion.command, call.request.programs))
                               .has(Fact::schedules),
      .root = call.root()};
  return lease_gpus(decision.job, decision.request, *decision.machine, claimant);
}

void read_program(Job& job, const Invocation& call, const Subject& subject) {
  job.program.counts_devices =
      subject.role == Role::program && (subject.facts.has(Fact::counts_devices) ||
                                        expects_local_rank(job, subject.rank, call.ancestors));
  job.program.sets_threads = subject.facts.has(Fact::sets_threads);
  if (job.rank && (!subject.imagined_ranks || call.request.topology.empty()) &&
      !job.environment.has("OMP_NUM_THREADS"))
    job.cpu_quota = read_cpu_quota(call.root());
}

std::optional<Decision> place_subject(const Invocation& call, const Occasion& occasion,
                                      const Subject& subject, const MachineNeeds& needs) {
  Decision decision;
  decision.machine = std::make_unique<Machine>(load_machine(call, needs));
  Machine& machine = *decision.machine;
  Job& job = decision.job;
  Request& request = decision.request = call.request;
  const Given given = call.heritage.given_state();
  job =
      read_job(machine, call.environment, request,
               {subject.rank, call.heritage.outer, given, call.ancestors, subject.imagined_ranks});
  read_program(job, call, subject);
  if (subject.role != Role::bystander)
    confine(job, request, call, machine);

  decision.leased = call.heritage.undone && call.heritage.undone->leased;
  if (request.free_gpus && subject.role != Role::bystander) {
    decision.leased = lease(decision, call, occasion, subject);
    if (!decision.leased && subject.may_start_ranks && !subject.rank)
      return std::nullopt;
    request.free_gpus = decision.leased || subject.role == Role::program;
  }
  if (subject.role != Role::program)
    leave_shares_to_ranks(request, subject.role);
  // Each rank then finds a different GPU first, and none loses any.
  if (job.gpus_may_be_own && request.view == View::automatic && !job.program.counts_devices &&
      job.gpus.vendor != nullptr && job.gpus.vendor->keeps_order)
    request.view = View::own_first;

  if (needs.ask_drivers && (needs_links(job, request) || needs.links))
    load_links(machine, call.root());
  decision.plan = place(machine, job, request);
  if (!job.rank && subject.role == Role::launcher) { // it may count the CPUs, too
    decision.plan.ranks[0].cpus = job.cpus;
    decision.plan.memory = MemoryMode::none;
  }
  decision.facts = subject.facts;
  decision.given_cpus = given.cpus;
  decision.had_our_policy = given.our_policy;
  decision.head = !subject.rank || subject.rank.lone;
  decision.provisional = !subject.rank && subject.may_start_ranks;
  decision.spends_share = subject.role == Role::program;
  if (subject.role == Role::bystander)
    decision.confined_gpus = call.heritage.undone ? call.heritage.undone->gpus : "";
  else if (!request.gpus.empty() || decision.leased)
    decision.confined_gpus = name_for_grant(select_gpus(machine, job, request));
  return decision;
}

MachineNeeds needs_of(const Request& request, const Occasion& occasion) {
  return {.nic_ports = request.nic || !request.variables.empty() || occasion.pretends};
}

// A head's command may run on a login node, and start ranks on nodes that are quite different.
std::optional<Decision> place_head(const Invocation& call, const Occasion& occasion,
                                   const Subject& subject) {
  try {
    return place_subject(call, occasion, subject, needs_of(call.request, occasion));
  } catch (const Error&) {
    const bool counts_here = subject.facts.has(Fact::starts_ranks);
    const bool passes_on = subject.may_start_ranks || call.heritage.moved ||
                           script_names_launcher(occasion.path, call.request.programs);
    if (!passes_on ||
        ((call.request.free_gpus || counts_here) && !load_machine(call, {}).gpus.empty()))
      throw;
    return std::nullopt;
  }
}

} // namespace

Facts facts_of(const Invocation& call, const Occasion& occasion) {
  const std::string& added = call.request.programs;
  Facts facts = facts_of_command(occasion.command, added);
  if (facts.has(Fact::starts_ranks)) // the rest of its words are for its ranks
    return facts;
  if (!occasion.by_preload)
    facts = facts | foresee_facts(occasion.command, occasion.path, added);
  if (call.rank &&
      (writes_gpu_list(occasion.command) || script_assigns_gpu_list(occasion.path.c_str(), false)))
    facts = facts | Facts{Fact::counts_devices};
  if (call.heritage.standing == Standing::same && call.heritage.undone &&
      !call.heritage.undone->facts.has(Fact::starts_ranks))
    facts = facts | (call.heritage.undone->facts & Facts{Fact::counts_devices, Fact::sets_threads});
  return facts;
}

std::optional<Decision> decide(const Invocation& call, const Occasion& occasion) {
  const Request& request = call.request;
  Subject subject{.rank = call.rank, .facts = facts_of(call, occasion)};
  const bool launcher = subject.facts.has(Fact::starts_ranks);
  const bool serves_node = subject.facts.has(Fact::daemon) ||
                           (subject.facts.has(Fact::shell) && is_interactive(occasion.command));
  if (launcher && subject.rank && has_no_launcher(subject.rank, call.ancestors))
    subject.rank = {}; // its variables are stale
  // With no rank, a running process asks only which CPUs are next to which GPU.
  if (occasion.by_preload && (!subject.rank || serves_node))
    return place_subject(call, occasion, {.role = Role::bystander, .facts = subject.facts}, {});

  subject.role =
      launcher || (call.heritage.moved && !subject.rank) ? Role::launcher : Role::program;
  subject.may_start_ranks =
      subject.role == Role::launcher ||
      (!subject.rank && facts_of_words(occasion.command, request.programs).has(Fact::starts_ranks));
  if (subject.rank)
    return place_subject(call, occasion, subject, needs_of(request, occasion));
  // Of launchers, only those that start a rank for each GPU must see the job's GPUs.
  const bool confines = launcher ? subject.facts.has(Fact::counts_devices) &&
                                       (!request.gpus.empty() || request.free_gpus)
                                 : !request.gpus.empty();
  if (subject.role == Role::launcher && !confines)
    return std::nullopt;
  return place_head(call, occasion, subject);
}

Decision decide_plan(const Invocation& call) {
  const Request& request = call.request;
  Occasion occasion{.command = call.arguments.operands, .pretends = true};
  if (!occasion.command.empty()) // the program need not be installed where the plan is made
    occasion.path = search_program(occasion.command[0], call.environment).path;
  Subject subject{.rank = request.ranks == 0 ? call.rank : Rank{},
                  .facts = facts_of(call, occasion)};
  if (!subject.rank || !request.topology.empty())
    subject.imagined_ranks = request.ranks > 0        ? request.ranks
                             : request.local_size > 0 ? request.local_size
                                                      : call.rank.size;
  const MachineNeeds needs{
      .ask_drivers = request.topology.empty(), .nic_ports = true, .links = !request.json};
  return std::move(*place_subject(call, occasion, subject, needs));
}

} // namespace gpubind
