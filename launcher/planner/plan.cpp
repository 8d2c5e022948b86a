#include "planner/plan.hpp"

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

#include <utility>

namespace gpubind {
namespace {

// Returns whether to place the ranks by the fixed map of --map. A map is only a default, often from
// the site's config file, so it gives way if the user picks GPUs or CPUs in some other way.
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

// Adds a row to the plan for each of the ranks that divide the job's GPUs among them.
//
// If the launcher does not tell how many ranks there are, we plan for `usual` of them, and any
// further ranks repeat that plan. For example, if `usual` is 4, rank 5 makes a plan for ranks 4 to
// 7, and so gets the same place as rank 1.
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
    plan.remarks.add(Severity::degraded, about_option("cpu-only-rank-absent"), "--cpu-only-ranks ",
                     policy.cpu_only_ranks, " reaches past this node's ",
                     count_of(job.size, "rank"), "; give local ranks, counted from 0");
  const auto wants_gpu = [&](const Placement& rank) {
    return !rank.rank || !policy.cpu_only_ranks.has(static_cast<int>(*rank.rank));
  };
  const size_t gpu_ranks = std::ranges::count_if(plan.ranks, wants_gpu);
  const std::vector<GpuGroup> groups = deal_gpus(machine, job, policy, gpus, gpu_ranks, plan.view);
  size_t next_group = 0;
  for (Placement& rank : plan.ranks)
    if (wants_gpu(rank))
      for (const size_t position : groups[next_group++])
        rank.gpus.push_back(gpus[position]);
}

// If the user has chosen the ranks' CPUs, the ranks keep them, and we give each rank the GPUs next
// to its CPUs instead. Every rank must come to the same answer, so this is done only if each rank
// knows the CPUs of all the others.
void match_gpus_to_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                        const std::vector<GrantedGpu>& gpus) {
  if (plan.view == View::all || !policy.gpus.empty() || !policy.cpu_only_ranks.empty() ||
      !plan.team.ranks.empty() || job.masks().size() != plan.ranks.size() ||
      !std::ranges::all_of(job.tasks, &Task::pinned))
    return;
  std::vector<std::vector<GrantedGpu>> groups;
  for (const Placement& rank : plan.ranks)
    groups.push_back(rank.gpus);
  // With --gpus-per-rank 1, a GPU that went to no rank may be the nearest, so it is a choice too.
  for (size_t spare = groups.size(); policy.gpus_per_rank == 1 && spare < gpus.size(); ++spare)
    groups.push_back({gpus[spare]});
  std::vector<GpuList> choices;
  std::ranges::transform(groups, std::back_inserter(choices), devices_in);
  const std::vector<size_t> chosen = exchange_gpus(machine, job.masks(), choices);
  for (size_t row = 0; row < chosen.size(); ++row)
    plan.ranks[row].gpus = groups[chosen[row]];
}

// Gives each rank the GPUs and CPUs of its entry in the fixed map. Returns the job's GPUs, with
// those of the map first and in the map's order. If the map does not fit the job, this adds no rows
// and returns an empty list.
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

// Gives each rank its GPUs and CPUs where no fixed map applies.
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

// Returns whether to put the job's GPUs in the order in which the vendor's runtime numbers them,
// which is not always PCI order. Ranks that see every GPU in that order need no visible list.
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

// Returns the plan for the mode `observe`, in which the process keeps all that it has.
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
  // In `safe` the program picks its own GPU, unless an option says which GPUs a rank is to see.
  const bool leaves_choice = policy.mode != RunMode::normal && policy.view == View::automatic &&
                             policy.gpus_per_rank == 0 && policy.map.empty();
  plan.keeps_view = leaves_choice && policy.gpus.empty() && !policy.free_gpus;
  plan.view = leaves_choice && job.rank ? View::all : choose_view(job, policy, gpus, plan.remarks);
  if (!plan.keeps_view)
    set_auxiliary_aside(gpus, job, policy, plan.view, plan.remarks);
  const int gpu_ranks =
      (plan.team.ranks.empty() ? job.size : static_cast<int>(plan.team.ranks.size())) -
      policy.cpu_only_ranks.count();
  // If there are more ranks than cards, hand out the cards' tiles instead.
  if (plan.view == View::own && std::cmp_greater(gpu_ranks, gpus.size()))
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

// Links matter only where a rank gets several GPUs but not all, and there is a choice of which.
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
  const int gpu_ranks = job.size - policy.cpu_only_ranks.count();
  return job.rank && gpu_ranks > 1 && gpu_ranks < gpus &&
         (!job.gpus.listed || gpus % gpu_ranks != 0);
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
