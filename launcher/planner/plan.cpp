#include "planner/plan.hpp"

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

#include <utility>

namespace gpubind {
namespace {

// A fixed map is a default: it gives way to a user who picks GPUs or CPUs.
bool wants_map(Plan& plan, const Job& job, const Policy& policy) {
  if (policy.map.empty() || !job.rank)
    return false;
  for (const auto& [given, what] : {std::pair{!policy.gpus.empty() || policy.free_gpus, "--gpus"},
                                    {!policy.cpus.empty(), "--cpus"},
                                    {policy.gpus_per_rank > 0, "--gpus-per-rank"},
                                    {policy.cpus_per_rank > 0, "--cpus-per-rank"},
                                    {!policy.cpu_only_ranks.empty(), "--cpu-only-ranks"},
                                    {policy.cpu_scope > CpuScope::slice, "--cpu-scope"},
                                    {plan.team.pinned, "the job launcher's binding"}})
    if (given) {
      plan.remarks.add(Severity::note, Code{"map-dropped"}, "the fixed map gives way to ", what,
                       "; leave that out to use the map");
      return false;
    }
  return true;
}

// Adds a row for each rank that divides the job's GPUs. If their number is unknown it is taken to
// be `usual`, and any beyond that start the round again.
void add_rows(Plan& plan, const Job& job, int usual) {
  std::vector<LocalRank> ranks = plan.team.ranks;
  if (!job.rank) {
    plan.ranks.emplace_back();
    return;
  }
  if (ranks.empty()) {
    const int size = job.size > 0 ? job.size : std::max(1, usual);
    const int first = static_cast<int>(*job.rank) / size * size;
    for (int rank = first; rank < first + size; ++rank)
      ranks.push_back(LocalRank{rank});
  }
  plan.own_row = std::ranges::find(ranks, *job.rank) - ranks.begin();
  plan.ranks.resize(ranks.size());
  for (size_t row = 0; row < ranks.size(); ++row)
    plan.ranks[row].rank = ranks[row];
}

void assign_gpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus) {
  if (job.size > 0 &&
      std::ranges::any_of(policy.cpu_only_ranks, [&](int rank) { return rank >= job.size; }))
    plan.remarks.add(Severity::degraded, Code{"cpu-only-rank-absent"}, "--cpu-only-ranks ",
                     policy.cpu_only_ranks, " reaches past this node's ",
                     count_of(job.size, "rank"), "; give local ranks, counted from 0");
  const auto wants_gpu = [&](const Placement& rank) {
    return !rank.rank || !policy.cpu_only_ranks.has(static_cast<int>(*rank.rank));
  };
  const size_t seats = std::ranges::count_if(plan.ranks, wants_gpu);
  const std::vector<Hand> hands = deal_gpus(machine, job, policy, gpus, seats, plan.view);
  size_t seat = 0;
  for (Placement& rank : plan.ranks)
    if (wants_gpu(rank))
      for (const size_t position : hands[seat++])
        rank.gpus.push_back(gpus[position]);
}

// Ranks that keep the CPUs which the user has chosen get the GPUs next to those CPUs. Every rank
// must come to the same answer, so that is done only if each knows the CPUs of all.
void match_gpus_to_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                        const std::vector<GrantedGpu>& gpus) {
  if (plan.view == View::all || !policy.gpus.empty() || !policy.cpu_only_ranks.empty() ||
      !plan.team.ranks.empty() || job.masks().size() != plan.ranks.size() ||
      !std::ranges::all_of(job.tasks, &Task::pinned))
    return;
  std::vector<std::vector<GrantedGpu>> hands;
  for (const Placement& rank : plan.ranks)
    hands.push_back(rank.gpus);
  for (size_t spare = hands.size(); policy.gpus_per_rank == 1 && spare < gpus.size(); ++spare)
    hands.push_back({gpus[spare]});
  std::vector<GpuList> choices;
  std::ranges::transform(hands, std::back_inserter(choices), devices_in);
  const std::vector<size_t> chosen = exchange_gpus(machine, job.masks(), choices);
  for (size_t row = 0; row < chosen.size(); ++row)
    plan.ranks[row].gpus = hands[chosen[row]];
}

// Returns the GPUs in the order of the map, or none if the map does not fit the job.
std::vector<GrantedGpu> place_by_map(Plan& plan, const Machine& machine, const Job& job,
                                     const Policy& policy) {
  const size_t ranks = plan.team.ranks.empty() ? job.size : plan.team.ranks.size();
  const auto mapped = resolve_map(machine, job, policy, plan.pool, ranks, plan.remarks);
  std::vector<GrantedGpu> gpus;
  if (mapped.empty())
    return gpus;
  add_rows(plan, job, static_cast<int>(mapped.size()));
  for (size_t row = 0; row < mapped.size(); ++row) {
    Placement& rank = plan.ranks[row];
    rank.gpus = mapped[row].gpus;
    rank.cpus = mapped[row].cpus;
    rank.cores = static_cast<int>(cores_within(machine, rank.cpus).size());
    gpus.insert(gpus.end(), rank.gpus.begin(), rank.gpus.end());
  }
  gpus.insert(gpus.end(), job.gpus.allowed.begin(), job.gpus.allowed.end());
  std::vector<GrantedGpu> distinct;
  for (const GrantedGpu& granted : gpus)
    if (std::ranges::count(distinct, granted.name, &GrantedGpu::name) == 0)
      distinct.push_back(granted);
  plan.remarks.add(Severity::reason, Code{"map"}, "GPUs and CPUs come from the fixed map");
  return distinct;
}

void place_by_rule(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                   const std::vector<GrantedGpu>& gpus) {
  add_rows(plan, job,
           plan.gpu_count / std::max(1, policy.gpus_per_rank) + policy.cpu_only_ranks.count());
  assign_gpus(plan, machine, job, policy, gpus);
  check_crowding(plan, job, policy);
  if (plan.team.pinned) {
    match_gpus_to_cpus(plan, machine, job, policy, gpus);
    plan.keep_own_row_only();
  }
  choose_cpus(plan, machine, job, policy, gpus);
}

// Ranks that see every GPU need no list if they take them in the runtime's own order.
bool keeps_runtime_order(const Plan& plan, const Job& job, const Policy& policy) {
  if (plan.gpu_count == 0)
    return false;
  if (plan.keeps_view)
    return !job.gpus.listed;
  const bool unchosen = !job.gpus.listed && !job.gpus.unenforced && policy.gpus.empty() &&
                        plan.ranks.empty() && policy.cpu_scope != CpuScope::slice;
  return plan.view == View::all ? unchosen || !job.gpus.vendor->keeps_order
                                : unchosen && job.size == 1 && policy.gpus_per_rank == 0;
}

Plan leave_alone(const Job& job) {
  Plan plan;
  plan.ranks.emplace_back().rank = job.rank;
  plan.ranks[0].cpus = plan.pool = job.cpus;
  plan.team.cpus = job.cpus;
  plan.view = View::all;
  plan.memory = MemoryMode::none;
  plan.keeps_view = true;
  plan.remarks.add(Severity::reason, Code{"observe"}, "the mode is observe, so nothing is changed");
  return plan;
}

} // namespace

Plan place(const Machine& machine, const Job& job, const Policy& policy) {
  if (policy.mode == RunMode::observe)
    return leave_alone(job);
  Plan plan;
  plan.remarks = job.remarks;
  plan.team = team_of(job);
  plan.pool = usable_cpus(machine, plan.team.cpus, policy, plan.remarks);
  if (!policy.cpus.empty() && std::ranges::none_of(policy.cpus, &CpuTerm::is_per_rank))
    plan.pool = named_cpus(machine, job, policy, plan);
  plan.memory =
      policy.memory.value_or(job.memory.user_policy ? MemoryMode::none : MemoryMode::prefer);
  if (job.memory.user_policy && !policy.memory)
    plan.remarks.add(Severity::reason, Code{"memory-policy-kept"},
                     "the memory policy that the process came with stays");

  std::vector<GrantedGpu> gpus = select_gpus(machine, job, policy);
  const bool leaves_choice = policy.mode != RunMode::normal && policy.view == View::automatic &&
                             policy.gpus_per_rank == 0 && policy.map.empty();
  plan.keeps_view = leaves_choice && policy.gpus.empty() && !policy.free_gpus;
  plan.view = leaves_choice && job.rank ? View::all : choose_view(job, policy, gpus, plan.remarks);
  if (!plan.keeps_view)
    set_auxiliary_aside(gpus, job, policy, plan.view, plan.remarks);
  const int seats =
      (plan.team.ranks.empty() ? job.size : static_cast<int>(plan.team.ranks.size())) -
      policy.cpu_only_ranks.count();
  if (plan.view == View::own && std::cmp_greater(seats, gpus.size()))
    split_cards(gpus, machine, job);
  plan.gpu_count = static_cast<int>(gpus.size());
  if (wants_map(plan, job, policy))
    if (auto ordered = place_by_map(plan, machine, job, policy); !ordered.empty())
      gpus = std::move(ordered);
  if (keeps_runtime_order(plan, job, policy))
    std::ranges::stable_sort(gpus, {}, [](const GrantedGpu& g) { return parse_number(g.name); });
  if (plan.ranks.empty())
    place_by_rule(plan, machine, job, policy, gpus);
  plan.gpus = std::move(gpus);
  check_nearness(plan, machine, job, policy);
  assign_memory(plan, machine, job, policy);
  assign_nics(plan, machine, job, policy);
  assign_variables(plan, machine, job, policy);
  return plan;
}

bool needs_links(const Job& job, const Policy& policy) {
  const bool sees_all =
      policy.view == View::all || (policy.view == View::automatic &&
                                   (job.program.counts_devices ||
                                    (policy.mode != RunMode::normal && policy.gpus_per_rank == 0)));
  const int gpus = static_cast<int>(job.gpus.allowed.size());
  if (gpus < 3 || (job.rank && sees_all) || policy.gpus_per_rank == 1 ||
      policy.cpu_scope == CpuScope::slice)
    return false;
  if (policy.gpus_per_rank > 1)
    return true;
  const int seats = job.size - policy.cpu_only_ranks.count();
  return job.rank && seats > 1 && seats < gpus && (!job.gpus.listed || gpus % seats != 0);
}

CpuSet cpus_next_to(const GpuList& gpus) {
  CpuSet near;
  for (const Gpu* gpu : gpus)
    if (gpu != nullptr)
      near |= gpu->pci.near;
  return near;
}

GpuList parts_of(const Machine& machine, const Job& job, const std::vector<GrantedGpu>& gpus) {
  GpuList parts;
  for (const GrantedGpu& granted : gpus) {
    if (granted.gpu == nullptr)
      continue;
    parts.push_back(granted.gpu);
    if (granted.gpu->vendor->hierarchy_variable.empty() || contains(granted.name, "."))
      continue;
    for (const Gpu& tile : machine.gpus)
      if (tile.pci.address == granted.gpu->pci.address && tile.usable && tile.partition > 0 &&
          &tile != granted.gpu && std::ranges::count(job.gpus.reachable, &tile) == 0)
        parts.push_back(&tile);
  }
  return parts;
}

std::string identify(const GrantedGpu& granted) {
  return granted.gpu != nullptr ? cat(granted.gpu->pci.address) : granted.name;
}

} // namespace gpubind
