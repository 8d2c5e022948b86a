#include "core/plan/cpus.hpp"

#include "core/plan/cores.hpp"
#include "core/plan/pool.hpp"

#include <map>
#include <set>

namespace gpubind {
namespace {

// Whether no other job draws on the pool, so that all of it can be handed out.
bool owns_pool(const Machine& machine, const Job& job, const Team& team, const Policy& policy) {
  return job.cpus_granted || team.pinned || !machine.cpus().within(team.cpus) ||
         !std::ranges::all_of(policy.cpus, &CpuTerm::is_per_rank);
}

std::vector<const Gpu*> devices_of(const std::vector<GrantedGpu>& gpus) {
  std::vector<const Gpu*> devices;
  for (const GrantedGpu& granted : gpus)
    if (std::ranges::count(devices, granted.gpu) == 0)
      devices.push_back(granted.gpu);
  return devices;
}

// Ranks with different visible lists can agree only on a division by GPU, in PCI order. Returns
// the claims that are this rank's.
std::vector<size_t> claim_by_gpu(CoreDemand& demand, const Team& team, const Placement& rank) {
  const std::vector<const Gpu*> mine = devices_of(rank.gpus);
  std::vector<const Gpu*> all = team.neighbours;
  all.insert(all.end(), mine.begin(), mine.end());
  std::ranges::sort(all, {}, &Gpu::index);
  std::vector<size_t> claims;
  for (const Gpu* gpu : all) {
    if (std::ranges::count(mine, gpu) > 0)
      claims.push_back(demand.ranks.size());
    demand.ranks.push_back({gpu});
  }
  return claims;
}

// Returns the claims of each row of the plan.
std::vector<std::vector<size_t>> state_claims(CoreDemand& demand, const Plan& plan, const Job& job,
                                              const std::vector<GrantedGpu>& gpus) {
  const bool located = std::ranges::all_of(gpus, &GrantedGpu::gpu);
  if (located && !plan.team.neighbours.empty() && plan.ranks.size() == 1 &&
      !plan.own().gpus.empty())
    return {claim_by_gpu(demand, plan.team, plan.own())};
  // A lone rank that sees every GPU may well drive them all.
  const bool lone = job.size == 1 && plan.view == View::all && !plan.own().gpus.empty();
  std::vector<std::vector<size_t>> claims;
  for (const Placement& rank : plan.ranks) {
    claims.push_back({demand.ranks.size()});
    demand.ranks.push_back(located ? devices_of(lone ? gpus : rank.gpus)
                                   : std::vector<const Gpu*>{});
  }
  return claims;
}

void add_unclaimed_gpus(CoreDemand& demand, const Machine& machine, const Job& job,
                        const std::vector<GrantedGpu>& gpus) {
  std::set<const Gpu*> claimed;
  for (const auto& rank : demand.ranks)
    claimed.insert(rank.begin(), rank.end());
  if (demand.hand_out_all || claimed.empty())
    return;
  for (const Gpu* gpu : machine.gpus_of(job.gpus.vendor)) {
    // Where tiles are not devices of their own, they go with their card.
    const bool unseen_tile =
        gpu->usable && gpu->partition > 0 && std::ranges::count(job.gpus.reachable, gpu) == 0 &&
        std::ranges::any_of(
            claimed, [&](const Gpu* card) { return card->pci.address == gpu->pci.address; }) &&
        !gpu->vendor->hierarchy_variable.empty();
    const bool ours = unseen_tile || std::ranges::count(gpus, gpu, &GrantedGpu::gpu) > 0;
    if (!claimed.contains(gpu))
      (ours ? demand.spare : demand.foreign).push_back(gpu);
  }
}

void take_shares(Placement& rank, const CoreDivision& division, const std::vector<size_t>& claims) {
  std::map<size_t, size_t> own_claims; // on each core
  bool borrowed = false;
  for (const size_t claim : claims) {
    const CoreShare& share = division.shares[claim];
    rank.cpus |= share.cpus;
    borrowed = borrowed || share.borrowed;
    for (const size_t core : share.cores)
      ++own_claims[core];
  }
  rank.cores = static_cast<int>(own_claims.size());
  if (std::ranges::any_of(own_claims,
                          [&](const auto& own) { return division.users[own.first] > own.second; }))
    rank.remarks.add(Severity::degraded, Code{"shared-core"},
                     "this rank shares a core with another, as too few of the ", "job's ",
                     count_of(division.users.size(), "core"),
                     " are open to it; ask for more cores or start fewer ranks");
  if (borrowed)
    rank.remarks.add(Severity::note, Code{"borrowed-cores"},
                     "this rank has cores from the slices of GPUs that are not the ",
                     "job's; lower --cpus-per-rank if other jobs use those");
}

void widen_to_domain(Placement& rank, const CpuSet& pool) {
  if (const CpuSet domain = near_cpus(rank.gpus) & pool; !domain.empty())
    rank.cpus = domain;
}

// With `G:`, each rank picks from its own domain, starting at its slice.
void apply_expression(Plan& plan, const Machine& machine, const Job& job, const Policy& policy) {
  CpuSet taken;
  for (Placement& rank : plan.ranks) {
    if (rank.gpus.empty() && plan.gpu_count > 0)
      continue;
    rank.cpus = evaluate_cpus(machine, job, policy, plan, &rank, rank.remarks);
    rank.cores = static_cast<int>(cores_within(machine, rank.cpus).size());
    if (rank.cpus.meets(taken))
      rank.remarks.add(Severity::note, Code{"cpus-overlap"},
                       "--cpus gives this rank CPUs that another has too; ask for ",
                       "fewer to keep them apart");
    taken |= rank.cpus;
  }
}

} // namespace

void assign_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus) {
  CoreDemand demand{cores_within(machine, plan.pool), {}};
  demand.hand_out_all =
      policy.cpu_scope == CpuScope::all || owns_pool(machine, job, plan.team, policy);
  const auto claims = state_claims(demand, plan, job, gpus);
  add_unclaimed_gpus(demand, machine, job, gpus);
  const size_t per_rank = policy.cpus_per_rank;
  demand.per_rank = (per_rank + claims[0].size() - 1) / claims[0].size();
  if (demand.per_rank * demand.ranks.size() > demand.cores.size())
    fail("--cpus-per-rank ", per_rank, " for ", count_of(demand.ranks.size(), "rank"),
         " needs more than the ", count_of(demand.cores.size(), "core"),
         " that the job has here; ask for fewer");
  plan.remarks.add(Severity::reason, Code{"pool"}, "the pool is CPUs ", plan.pool,
                   demand.hand_out_all ? "; all are handed out, nearest first"
                                       : ", the whole node, so each GPU owns a slice of it");

  const CoreDivision division = divide_cores(machine, demand);
  for (size_t row = 0; row < plan.ranks.size(); ++row)
    take_shares(plan.ranks[row], division, claims[row]);

  if (std::ranges::any_of(policy.cpus, &CpuTerm::is_per_rank))
    return apply_expression(plan, machine, job, policy);
  if (policy.cpu_scope == CpuScope::numa)
    for (Placement& rank : plan.ranks)
      widen_to_domain(rank, plan.pool);
  if (division.idle > 0 && per_rank == 0)
    plan.remarks.add(Severity::note, Code{"idle-cores"}, count_of(division.idle, "core"),
                     " next to no rank's GPU stay idle; --cpu-scope all hands them out");
}

void check_nearness(Placement& rank, const Job& job, const Team& team) {
  const CpuSet near = near_cpus(rank.gpus);
  if (near.empty())
    return;
  const std::string gpus = join(rank.gpus, ",", identify);
  if (rank.cpus.within(near))
    rank.remarks.add(Severity::reason, Code{"near-cpus"}, "its CPUs are next to GPU ", gpus);
  else if (rank.cpus.meets(near))
    rank.remarks.add(Severity::reason, Code{"some-far-cpus"}, "CPUs ", rank.cpus - near,
                     " are not next to GPU ", gpus, ", but are the job's to use");
  else
    rank.remarks.add(Severity::degraded, Code{"far-cpus"}, "no CPU next to GPU ", gpus,
                     " is open to this rank, so ", "it runs on ", rank.cpus, "; ",
                     team.pinned
                         ? cat("change or turn off the binding that ", job.launcher, " applied")
                         : cat("ask for cores among ", near));
}

void assign_memory(Plan& plan, const Machine& machine, const Job& job) {
  std::vector<int> node_of(std::ranges::max(machine.cpus() | plan.pool) + 1);
  for (const Core& core : machine.cores)
    for (const int cpu : core.cpus)
      node_of[cpu] = core.node;
  const NodeSet known = machine.nodes_of(machine.cpus());
  const NodeSet allowed = job.memory.nodes.value_or(known);
  for (Placement& rank : plan.ranks) {
    NodeSet local;
    for (const int cpu : rank.cpus)
      local.add(node_of[cpu]);
    rank.memory_nodes = local & allowed;
    if (!rank.memory_nodes.empty())
      continue;
    const Distances distances(machine);
    rank.memory_nodes = allowed;
    if (const NodeSet choice = allowed & known; !choice.empty())
      rank.memory_nodes = {*std::ranges::min_element(
          choice, {}, [&](int node) { return distances.between(local, node); })};
    const bool matters = !job.memory.other_machine && plan.memory != MemoryMode::none;
    rank.remarks.add(matters ? Severity::degraded : Severity::reason, Code{"far-memory"},
                     "the job has no memory on ", "NUMA node ", local,
                     ", next to this rank, so it uses node ", rank.memory_nodes,
                     "; add that node to the job's cpuset.mems");
  }
}

} // namespace gpubind
