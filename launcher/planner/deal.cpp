// Divides the job's GPUs among its ranks. To begin with, each rank gets a run of consecutive GPUs
// from the job's list, and the runs are as even as they can be. Where a rank has several GPUs, we
// then try to make them better connected, in three ways:
//  - If the GPUs do not divide evenly, the list is cut where the connection between two neighbours
//    is weakest. For example, four MI250X cards show eight dies. Three ranks would get 2, 3 and 3
//    of them, which splits a card, so they get 2, 2 and 4 instead.
//  - If --gpus-per-rank leaves some GPUs over, we leave out those that would spoil the runs. For
//    example, if the list has the second die of one card and then both dies of the next, a rank
//    that wants two GPUs gets the last two.
//  - If the user did not choose the order of the list, a rank's GPUs need not be consecutive. For
//    example, if NVLink bridges join GPUs 0 and 2, and 1 and 3, two ranks get those pairs.

#include "planner/steps.hpp"

#include "planner/links.hpp"

#include <map>
#include <numeric>
#include <set>

namespace gpubind {
namespace {

GpuGroup run_of(size_t first, size_t count) {
  GpuGroup group(count);
  std::iota(group.begin(), group.end(), first);
  return group;
}

// Returns the GPUs that a rank gets if links are ignored. Four ranks on two GPUs get 0,0,1,1. If
// they see all the GPUs they get 0,1,0,1, because scripts pick the rank modulo the number of GPUs.
GpuGroup plain_group(size_t gpus, size_t ranks, size_t rank, size_t per_rank, View view) {
  if (gpus == 0)
    return {};
  if (per_rank > 0 && per_rank * ranks <= gpus)
    return run_of(rank * per_rank, per_rank);
  if (view == View::all)
    return {rank % gpus};
  const size_t first = rank * gpus / ranks;
  return run_of(first, std::max<size_t>(1, (rank + 1) * gpus / ranks - first));
}

// The two searches below use dynamic programming, and place one rank's run after another. A Step is
// the cheapest way found so far to place the first few ranks so that the last of their runs ends at
// a certain position in the list.
struct Step {
  // Lower is better. The first number measures the connections that are lost. The second breaks
  // ties in favour of the runs that are closest to the plain ones.
  std::pair<int64_t, size_t> cost;
  size_t first = 0;  // where the last rank's run starts
  size_t before = 0; // where the run of the rank before it ends
};
// The best Step for each position at which the last run may end.
using Steps = std::map<size_t, Step>;

// Records the step, unless one that ends at the same position is already as cheap.
void offer(Steps& steps, size_t end, const Step& step) {
  if (const auto [known, added] = steps.try_emplace(end, step); step.cost < known->second.cost)
    known->second = step;
}

// Reads the runs off a finished search, from the last rank back to the first. `steps[n]` holds the
// ways to place the first n ranks, and `end` is where the last rank's run ends.
std::vector<GpuGroup> trace_back(const std::vector<Steps>& steps, size_t end) {
  std::vector<GpuGroup> groups(steps.size() - 1);
  for (size_t rank = groups.size(); rank > 0; --rank) {
    const Step& step = steps[rank].at(end);
    groups[rank - 1] = run_of(step.first, end - step.first);
    end = step.before;
  }
  return groups;
}

// Cuts the whole list into one run for each rank, so that the connections across the cuts are as
// weak as possible. Every run has at least as many GPUs as the shortest plain run, so the slowest
// rank is no slower than before. No run has more than twice that many.
std::vector<GpuGroup> cut_at_weak_connections(const ConnectionTable& connections, size_t gpus,
                                              size_t ranks) {
  const size_t least = gpus / ranks;
  std::vector<Steps> steps{{{0, {}}}};
  for (size_t rank = 1; rank <= ranks; ++rank) {
    const size_t plain = rank * gpus / ranks;
    Steps next;
    for (const auto& [first, step] : steps.back())
      for (size_t end = first + least;
           end <= std::min(first + 2 * least, gpus - (ranks - rank) * least); ++end)
        offer(next, end,
              {{step.cost.first + (end < gpus ? connections.direct(end - 1, end) : 0),
                step.cost.second + std::max(end, plain) - std::min(end, plain)},
               first,
               first});
    steps.push_back(std::move(next));
  }
  return trace_back(steps, gpus);
}

// Picks a run of exactly `size` GPUs for each rank, so that the connections within the runs are as
// strong as possible. GPUs between the runs may be skipped.
std::vector<GpuGroup> skip_to_strong_runs(const ConnectionTable& connections, size_t gpus,
                                          size_t ranks, size_t size) {
  const auto cost = [](const auto& step) { return step.second.cost; };
  std::vector<Steps> steps{{{0, {}}}};
  for (size_t rank = 0; rank < ranks; ++rank) {
    Steps next;
    for (size_t first = rank * size; first + (ranks - rank) * size <= gpus; ++first) {
      const auto& [end, step] = *std::ranges::min_element(
          steps.back().begin(), steps.back().upper_bound(first), {}, cost);
      next[first + size] = {{step.cost.first - connections.direct_within(run_of(first, size)),
                             step.cost.second + first},
                            first,
                            end};
    }
    steps.push_back(std::move(next));
  }
  return trace_back(steps, std::ranges::min_element(steps.back(), {}, cost)->first);
}

// Forms new groups of the same sizes from any of the GPUs, consecutive or not. The largest group
// chooses first, and each takes the best-connected of the GPUs that are left.
std::vector<GpuGroup> regroup(const ConnectionTable& connections, size_t gpus,
                              std::vector<GpuGroup> groups) {
  std::ranges::stable_sort(groups, std::greater(), &GpuGroup::size);
  GpuGroup left = run_of(0, gpus);
  for (GpuGroup& group : groups) {
    group = connections.best(left, group.size());
    std::erase_if(left, [&](size_t gpu) { return std::ranges::binary_search(group, gpu); });
  }
  std::ranges::sort(groups);
  return groups;
}

int64_t strength_of(const ConnectionTable& connections, const std::vector<GpuGroup>& groups) {
  int64_t total = 0;
  for (const GpuGroup& group : groups)
    total += connections.direct_within(group);
  return total;
}

// Returns one of the job's GPUs that no rank uses, going by the table of tasks. Returns null if
// there is none, or if the GPUs of some task are not known. With `one_for_each_rank`, n ranks that
// have the same list use only its first n GPUs. Otherwise they use all of it.
const Gpu* idle_gpu(const Job& job, bool one_for_each_rank) {
  std::map<GpuList, size_t> teams;
  for (const Task& task : job.tasks) {
    if (!task.gpus)
      return nullptr;
    ++teams[*task.gpus];
  }
  std::set<const Gpu*> held(job.dealt_gpus.begin(), job.dealt_gpus.end());
  std::set<const Gpu*> used;
  for (const auto& [gpus, ranks] : teams) {
    held.insert(gpus.begin(), gpus.end());
    const auto busy =
        std::span(gpus).first(one_for_each_rank ? std::min(ranks, gpus.size()) : gpus.size());
    used.insert(busy.begin(), busy.end());
  }
  const auto idle = std::ranges::find_if(held, [&](const Gpu* gpu) {
    return gpu != nullptr && !gpu->auxiliary && !used.contains(gpu);
  });
  return idle == held.end() || teams.empty() ? nullptr : *idle;
}

} // namespace

std::vector<GpuGroup> deal_gpus(const Machine& machine, const Job& job, const Policy& policy,
                                const std::vector<GrantedGpu>& gpus, size_t ranks, View view) {
  const size_t count = gpus.size();
  const size_t per_rank = policy.gpus_per_rank;
  if (ranks > 0 && (per_rank > count || (per_rank > 1 && per_rank * ranks > count)))
    fail("--gpus-per-rank ", per_rank, " for ", count_of(ranks, "rank"), " needs more than the ",
         count_of(count, "GPU"), " that the job has; ask for fewer");
  std::vector<GpuGroup> groups;
  for (size_t rank = 0; rank < ranks; ++rank)
    // Perhaps only a few of the ranks have this list, and those would have consecutive numbers.
    // Plain runs would put them all on the same GPU, so they go round the list instead.
    if (job.gpus_may_be_own && ranks > count && count > 0)
      groups.push_back({rank % count});
    else
      groups.push_back(plain_group(count, ranks, rank, per_rank, view));
  // Links matter only if a rank gets several GPUs, but not all. They are also ignored for a program
  // that sees every GPU, because it picks its own by their positions in the list.
  if (ranks == 0 || groups.back().size() < 2 || groups.back().size() == count ||
      view == View::all || policy.cpu_scope == CpuScope::slice)
    return groups;

  const ConnectionTable connections(machine, devices_in(gpus));
  if (per_rank == 0 && count % ranks != 0)
    groups = cut_at_weak_connections(connections, count, ranks);
  else if (per_rank > 0)
    groups = skip_to_strong_runs(connections, count, ranks, per_rank);
  if (job.gpus.listed || !policy.gpus.empty())
    return groups;
  std::vector<GpuGroup> regrouped = regroup(connections, count, groups);
  return strength_of(connections, regrouped) > strength_of(connections, groups) ? regrouped
                                                                                : groups;
}

void check_crowding(Plan& plan, const Job& job, const Policy& policy) {
  if (!policy.gpus.empty() || !policy.map.empty() || !policy.cpu_only_ranks.empty() ||
      job.size == 0)
    return;
  std::set<std::string> taken;
  const auto crowded = std::ranges::find_if(plan.ranks, [&](const Placement& rank) {
    return !rank.gpus.empty() && !taken.insert(rank.gpus[0].name).second;
  });
  if (crowded == plan.ranks.end())
    return;
  if (const Gpu* idle = idle_gpu(job, plan.view == View::all || policy.gpus_per_rank == 1))
    plan.remarks.add(
        Severity::degraded, Code{"gpu-crowded"}, "ranks share GPU ", identify(crowded->gpus[0]),
        " while the job's GPU ", idle->pci.address,
        " has none; let every task see all the job's GPUs, and gpubind deals them out");
}

} // namespace gpubind
