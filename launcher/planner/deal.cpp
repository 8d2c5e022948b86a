// Ranks take runs of the job's list, as even as they can be. Where a rank has several GPUs, three
// things can then make them better connected:
//  - If the GPUs do not divide evenly, the list is cut where its neighbours are least bonded.
//  - If some GPUs are left over, those are the ones that spoil the runs.
//  - If nobody chose the order of the list, any GPUs may form a hand.

#include "planner/steps.hpp"

#include "planner/links.hpp"

#include <map>
#include <numeric>
#include <set>

namespace gpubind {
namespace {

Hand run_of(size_t first, size_t count) {
  Hand hand(count);
  std::iota(hand.begin(), hand.end(), first);
  return hand;
}

Hand plain_hand(size_t gpus, size_t seats, size_t seat, size_t per_rank, View view) {
  if (gpus == 0)
    return {};
  if (per_rank > 0 && per_rank * seats <= gpus)
    return run_of(seat * per_rank, per_rank);
  if (view == View::all)
    return {seat % gpus};
  const size_t first = seat * gpus / seats;
  return run_of(first, std::max<size_t>(1, (seat + 1) * gpus / seats - first));
}

// The best way to serve some ranks from the start of the list, and the last rank's run in it.
struct Step {
  std::pair<int64_t, size_t> cost; // bonds lost, then the distance from the plain hands
  size_t first = 0;
  size_t before = 0; // where the rank before it ended
};
using Steps = std::map<size_t, Step>; // by where the last run ends

void offer(Steps& steps, size_t end, const Step& step) {
  if (const auto [known, added] = steps.try_emplace(end, step); step.cost < known->second.cost)
    known->second = step;
}

std::vector<Hand> trace_back(const std::vector<Steps>& steps, size_t end) {
  std::vector<Hand> hands(steps.size() - 1);
  for (size_t seat = hands.size(); seat > 0; --seat) {
    const Step& step = steps[seat].at(end);
    hands[seat - 1] = run_of(step.first, end - step.first);
    end = step.before;
  }
  return hands;
}

// No rank gets fewer GPUs than the poorest had, so the slowest rank is no slower.
std::vector<Hand> cut_at_weak_bonds(const Bonds& bonds, size_t gpus, size_t seats) {
  const size_t least = gpus / seats;
  std::vector<Steps> steps{{{0, {}}}};
  for (size_t seat = 1; seat <= seats; ++seat) {
    const size_t plain = seat * gpus / seats;
    Steps next;
    for (const auto& [first, step] : steps.back())
      for (size_t end = first + least;
           end <= std::min(first + 2 * least, gpus - (seats - seat) * least); ++end)
        offer(next, end,
              {{step.cost.first + (end < gpus ? bonds.direct(end - 1, end) : 0),
                step.cost.second + std::max(end, plain) - std::min(end, plain)},
               first,
               first});
    steps.push_back(std::move(next));
  }
  return trace_back(steps, gpus);
}

std::vector<Hand> skip_to_strong_runs(const Bonds& bonds, size_t gpus, size_t seats, size_t size) {
  const auto cost = [](const auto& step) { return step.second.cost; };
  std::vector<Steps> steps{{{0, {}}}};
  for (size_t seat = 0; seat < seats; ++seat) {
    Steps next;
    for (size_t first = seat * size; first + (seats - seat) * size <= gpus; ++first) {
      const auto& [end, step] = *std::ranges::min_element(
          steps.back().begin(), steps.back().upper_bound(first), {}, cost);
      next[first + size] = {
          {step.cost.first - bonds.direct_within(run_of(first, size)), step.cost.second + first},
          first,
          end};
    }
    steps.push_back(std::move(next));
  }
  return trace_back(steps, std::ranges::min_element(steps.back(), {}, cost)->first);
}

// Hands of the same sizes, the largest chosen first.
std::vector<Hand> regroup(const Bonds& bonds, size_t gpus, std::vector<Hand> hands) {
  std::ranges::stable_sort(hands, std::greater(), &Hand::size);
  Hand left = run_of(0, gpus);
  for (Hand& hand : hands) {
    hand = bonds.best(left, hand.size());
    std::erase_if(left, [&](size_t gpu) { return std::ranges::binary_search(hand, gpu); });
  }
  std::ranges::sort(hands);
  return hands;
}

int64_t strength_of(const Bonds& bonds, const std::vector<Hand>& hands) {
  int64_t total = 0;
  for (const Hand& hand : hands)
    total += bonds.direct_within(hand);
  return total;
}

// A GPU of the job that the table of tasks shows to be no rank's.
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

std::vector<Hand> deal_gpus(const Machine& machine, const Job& job, const Policy& policy,
                            const std::vector<GrantedGpu>& gpus, size_t seats, View view) {
  const size_t count = gpus.size();
  const size_t per_rank = policy.gpus_per_rank;
  if (seats > 0 && (per_rank > count || (per_rank > 1 && per_rank * seats > count)))
    fail("--gpus-per-rank ", per_rank, " for ", count_of(seats, "rank"), " needs more than the ",
         count_of(count, "GPU"), " that the job has; ask for fewer");
  std::vector<Hand> hands;
  for (size_t seat = 0; seat < seats; ++seat)
    // Ranks that share a list are neighbours, so they must not all take its first GPU.
    if (job.gpus_may_be_own && seats > count && count > 0)
      hands.push_back({seat % count});
    else
      hands.push_back(plain_hand(count, seats, seat, per_rank, view));
  // A program that sees every GPU picks its own by their places in the list.
  if (seats == 0 || hands.back().size() < 2 || hands.back().size() == count || view == View::all ||
      policy.cpu_scope == CpuScope::slice)
    return hands;

  const Bonds bonds(machine, devices_in(gpus));
  if (per_rank == 0 && count % seats != 0)
    hands = cut_at_weak_bonds(bonds, count, seats);
  else if (per_rank > 0)
    hands = skip_to_strong_runs(bonds, count, seats, per_rank);
  if (job.gpus.listed || !policy.gpus.empty())
    return hands;
  std::vector<Hand> regrouped = regroup(bonds, count, hands);
  return strength_of(bonds, regrouped) > strength_of(bonds, hands) ? regrouped : hands;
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
