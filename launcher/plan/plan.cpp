#include "plan/plan.hpp"

#include "plan/cpus.hpp"
#include "plan/gpus.hpp"
#include "plan/nics.hpp"
#include "plan/pool.hpp"
#include "plan/variables.hpp"

namespace gpubind {
namespace {

// A fixed map is a default: it gives way to a user who picks GPUs or CPUs.
bool wants_map(const Job& job, const Request& request) {
  return !request.map.empty() && job.rank && request.gpus.empty() && !request.free_gpus &&
         request.cpus.empty() && request.gpus_per_rank == 0 && request.cpus_per_rank == 0 &&
         request.cpu_only_ranks.empty() && request.cpu_scope == CpuScope::slice &&
         job.cpus.holder != CpuAllowance::Holder::rank;
}

// A process that is no rank is bound at launch only if it names its share.
bool names_a_share(const Request& request) {
  return !request.gpus.empty() || request.free_gpus || request.gpus_per_rank > 0 ||
         request.cpus_per_rank > 0 || std::ranges::any_of(request.cpus, &CpuTerm::is_per_rank);
}

// Adds a row for each rank that divides the job's GPUs. If their number is unknown it is taken to
// be `usual`, and any beyond that start the round again.
void add_rows(Plan& plan, const Job& job, int usual) {
  std::vector<LocalRank> ranks = job.peers;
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

void assign_gpus(Plan& plan, const Job& job, const Request& request,
                 const std::vector<GrantedGpu>& gpus) {
  if (job.size > 0 &&
      std::ranges::any_of(request.cpu_only_ranks, [&](int rank) { return rank >= job.size; }))
    plan.remarks.add(Severity::degraded, "--cpu-only-ranks ", request.cpu_only_ranks,
                     " reaches past this node's ", count_of(job.size, "rank"),
                     "; give local ranks, counted from 0");
  const auto wants_gpu = [&](const Placement& rank) {
    return !rank.rank || !request.cpu_only_ranks.has(static_cast<int>(*rank.rank));
  };
  const size_t seats = std::ranges::count_if(plan.ranks, wants_gpu);
  size_t seat = 0;
  for (Placement& rank : plan.ranks) {
    if (!wants_gpu(rank))
      continue;
    const GpuShare share = share_gpus(gpus.size(), seats, seat++, request.gpus_per_rank, plan.view);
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
                                     const Request& request) {
  const size_t ranks = job.peers.empty() ? job.size : job.peers.size();
  const auto mapped = resolve_map(job, request, plan.pool, ranks, plan.remarks);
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
  plan.remarks.add(Severity::reason, "GPUs and CPUs come from the fixed map");
  return distinct;
}

void place_by_rule(Plan& plan, const Machine& machine, const Job& job, const Request& request,
                   const std::vector<GrantedGpu>& gpus) {
  add_rows(plan, job,
           plan.gpu_count / std::max(1, request.gpus_per_rank) + request.cpu_only_ranks.count());
  assign_gpus(plan, job, request, gpus);
  if (job.cpus.holder == CpuAllowance::Holder::rank)
    keep_own_row_only(plan);
  if (job.rank || names_a_share(request))
    return assign_cpus(plan, machine, job, request, gpus);
  plan.ranks[0].cpus = plan.pool;
  if (!request.memory)
    plan.memory = MemoryMode::none;
  plan.remarks.add(Severity::reason, "this process is no rank, so it keeps its GPUs and CPUs; ",
                   "the shim moves it next to the GPUs that it uses");
}

} // namespace

Plan place(const Machine& machine, const Job& job, const Request& request) {
  Plan plan;
  plan.remarks = job.remarks;
  plan.pool = usable_cpus(machine, job, request);
  if (!request.cpus.empty() && std::ranges::none_of(request.cpus, &CpuTerm::is_per_rank))
    plan.pool = evaluate_cpus(machine, job, request, plan.pool, nullptr, plan.remarks);
  plan.memory =
      request.memory.value_or(job.memory.user_policy ? MemoryMode::none : MemoryMode::prefer);
  if (job.memory.user_policy && !request.memory)
    plan.remarks.add(Severity::reason, "the memory policy that the process came with stays");

  std::vector<GrantedGpu> gpus = select_gpus(job.gpus, request);
  plan.gpu_count = static_cast<int>(gpus.size());
  plan.view = choose_view(job, request, gpus, plan.remarks);
  if (wants_map(job, request))
    if (auto ordered = place_by_map(plan, machine, job, request); !ordered.empty())
      gpus = std::move(ordered);
  if (plan.view == View::all && !gpus.empty() && !job.gpus.vendor->keeps_order)
    std::ranges::stable_sort(gpus, {}, [](const GrantedGpu& g) { return parse_number(g.name); });
  if (plan.ranks.empty())
    place_by_rule(plan, machine, job, request, gpus);
  plan.follow = !job.rank && request.cpus.empty() && request.cpu_scope != CpuScope::all;

  if (job.rank || names_a_share(request))
    for (Placement& rank : plan.ranks)
      check_nearness(rank, job);
  assign_memory(plan, machine, job);
  assign_nics(plan, machine, job, request);
  assign_variables(plan, job, request, gpus);
  return plan;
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
