#include "core/plan/plan.hpp"

#include "core/plan/cpus.hpp"
#include "core/plan/gpus.hpp"
#include "core/plan/nics.hpp"
#include "core/plan/pool.hpp"
#include "core/plan/variables.hpp"

namespace gpubind {
namespace {

// A fixed map is a default: it gives way to a user who picks GPUs or CPUs.
bool wants_map(const Plan& plan, const Job& job, const Policy& policy) {
  return !policy.map.empty() && job.rank && policy.gpus.empty() && !policy.free_gpus &&
         policy.cpus.empty() && policy.gpus_per_rank == 0 && policy.cpus_per_rank == 0 &&
         policy.cpu_only_ranks.empty() && policy.cpu_scope <= CpuScope::slice && !plan.team.pinned;
}

// A process that is no rank is bound at launch only if it names its share.
bool names_a_share(const Policy& policy) {
  return !policy.gpus.empty() || policy.free_gpus || policy.gpus_per_rank > 0 ||
         policy.cpus_per_rank > 0 || std::ranges::any_of(policy.cpus, &CpuTerm::is_per_rank);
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

void assign_gpus(Plan& plan, const Job& job, const Policy& policy,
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
  size_t seat = 0;
  for (Placement& rank : plan.ranks) {
    if (!wants_gpu(rank))
      continue;
    const GpuShare share = share_gpus(gpus.size(), seats, seat++, policy.gpus_per_rank, plan.view);
    const auto own = std::span(gpus).subspan(share.first, share.count);
    rank.gpus.assign(own.begin(), own.end());
  }
}

// The other ranks' CPUs are then not for this process to know.
void keep_own_row_only(Plan& plan) {
  plan.ranks = {plan.own()};
  plan.own_row = 0;
}

// Returns the GPUs in the order of the map, or none if the map does not fit the job.
std::vector<GrantedGpu> place_by_map(Plan& plan, const Machine& machine, const Job& job,
                                     const Policy& policy) {
  const size_t ranks = plan.team.ranks.empty() ? job.size : plan.team.ranks.size();
  const auto mapped = resolve_map(job, policy, plan.pool, ranks, plan.remarks);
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
  assign_gpus(plan, job, policy, gpus);
  if (plan.team.pinned)
    keep_own_row_only(plan);
  if (job.rank || names_a_share(policy))
    return assign_cpus(plan, machine, job, policy, gpus);
  plan.ranks[0].cpus = plan.pool;
  if (!policy.memory)
    plan.memory = MemoryMode::none;
  plan.remarks.add(Severity::reason, Code{"no-rank"},
                   "this process is no rank, so it keeps its GPUs and CPUs; ",
                   "the shim moves it next to the GPUs that it uses");
}

} // namespace

Plan place(const Machine& machine, const Job& job, const Policy& policy) {
  Plan plan;
  plan.remarks = job.remarks;
  plan.team = team_of(job);
  plan.pool = usable_cpus(machine, plan.team.cpus, policy);
  if (!policy.cpus.empty() && std::ranges::none_of(policy.cpus, &CpuTerm::is_per_rank))
    plan.pool = evaluate_cpus(machine, job, policy, plan, nullptr, plan.remarks);
  plan.memory =
      policy.memory.value_or(job.memory.user_policy ? MemoryMode::none : MemoryMode::prefer);
  if (job.memory.user_policy && !policy.memory)
    plan.remarks.add(Severity::reason, Code{"memory-policy-kept"},
                     "the memory policy that the process came with stays");

  std::vector<GrantedGpu> gpus = select_gpus(machine, job, policy);
  plan.gpu_count = static_cast<int>(gpus.size());
  plan.view = choose_view(job, policy, gpus, plan.remarks);
  if (wants_map(plan, job, policy))
    if (auto ordered = place_by_map(plan, machine, job, policy); !ordered.empty())
      gpus = std::move(ordered);
  if (plan.view == View::all && !gpus.empty() && !job.gpus.vendor->keeps_order)
    std::ranges::stable_sort(gpus, {}, [](const GrantedGpu& g) { return parse_number(g.name); });
  if (plan.ranks.empty())
    place_by_rule(plan, machine, job, policy, gpus);
  plan.follow = !job.rank && policy.cpus.empty() && policy.cpu_scope != CpuScope::all;

  if (job.rank || names_a_share(policy))
    for (Placement& rank : plan.ranks)
      check_nearness(rank, job, plan.team);
  assign_memory(plan, machine, job);
  assign_nics(plan, machine, job, policy);
  assign_variables(plan, job, policy, gpus);
  return plan;
}

bool needs_links(const Job& job, const Policy& policy) {
  const bool sees_all =
      policy.view == View::all || (policy.view == View::automatic && job.program.counts_devices);
  const int gpus = static_cast<int>(job.gpus.allowed.size());
  if (gpus < 3 || policy.gpus_per_rank == 1 || policy.cpu_scope == CpuScope::slice)
    return false;
  if (policy.gpus_per_rank > 1)
    return true;
  const int seats = job.size - policy.cpu_only_ranks.count();
  return job.rank && !sees_all && seats > 1 && seats < gpus &&
         !(job.gpus.listed && gpus % seats == 0);
}

CpuSet near_cpus(const std::vector<GrantedGpu>& gpus) {
  CpuSet near;
  for (const GrantedGpu& granted : gpus)
    if (granted.gpu != nullptr)
      near |= granted.gpu->pci.near;
  return near;
}

std::string identify(const GrantedGpu& granted) {
  return granted.gpu != nullptr ? cat(granted.gpu->pci.address) : granted.name;
}

} // namespace gpubind
