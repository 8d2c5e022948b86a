// Checks a division of the CPUs against the promise that no job is worse off with gpubind.

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

bool are_all_private(const std::vector<CpuSet>& masks) {
  const std::vector<Sharers> groups = group_by_mask(masks);
  return groups.size() == masks.size() && are_disjoint(groups);
}

} // namespace

std::string find_harm(const Plan& plan, const Machine& machine, const Job& job,
                      const Policy& policy, const GpuList& counted) {
  const bool had_own_masks = job.has_separate_masks();
  // An option has asked for fewer CPUs, or this rank cannot know what the others get.
  if (plan.pool != plan.team.cpus || !policy.cpu_only_ranks.empty() ||
      (had_own_masks && !plan.team.ranks.empty()))
    return "";
  const std::vector<CpuSet> before = had_own_masks ? job.masks() : std::vector<CpuSet>{};
  const int threads = job.program.threads;
  if (before.empty() && threads == 0)
    return "";
  std::vector<CpuSet> after;
  for (const Placement& rank : plan.ranks)
    after.push_back(rank.cpus);

  const int even_share = plan.pool.count() / std::max(job.size, static_cast<int>(after.size()));
  const std::vector<int> had =
      before.empty() ? std::vector(after.size(), even_share) : cpus_each(before);
  const std::vector<int> has = cpus_each(after);
  for (size_t row = 0; row < after.size(); ++row)
    if (has[row] < std::min(had[row], threads))
      return cat("OMP_NUM_THREADS is more than the ", count_of(has[row], "CPU"),
                 " that a rank would have; lower it to have the ranks bound");
  if (before.empty())
    return "";
  if (are_all_private(before) && !are_all_private(after))
    return "ranks that have CPUs to themselves would have to share them";
  const NearCpus near(machine, counted, plan.pool);
  for (size_t row = 0; row < after.size(); ++row)
    if (moves_away(near, devices_in(plan.ranks[row].gpus), before[row], after[row]))
      return "a rank would lose CPUs that are near its GPU";
  return "";
}

} // namespace gpubind
