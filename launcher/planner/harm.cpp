// Checks a division of the CPUs against the promise that no job is worse off with gpubind.

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Returns the CPUs that are in more than one of the masks.
CpuSet shared_cpus(const std::vector<CpuSet>& masks) {
  CpuSet taken;
  CpuSet shared;
  for (const CpuSet& mask : masks) {
    shared |= mask & taken;
    taken |= mask;
  }
  return shared;
}

std::string too_many_threads(int cpus) {
  return cat("OMP_NUM_THREADS is more than the ", count_of(cpus, "CPU"),
             " that a rank would have; lower it to have the ranks bound");
}

// This is the check for a rank that knows only its own GPU, and so has no rows for the other ranks.
// All the ranks must still come to the same decision. So every rank checks whether the smallest of
// all the slices has room for the OpenMP threads, and does not look at its own slice.
std::string harm_of_slices(const Plan& plan, const Machine& machine, const Job& job,
                           const Policy& policy, const GpuList& counted) {
  const std::vector<CpuSet> before = job.masks();
  if (job.program.threads == 0 || before.empty() || counted.empty())
    return "";
  const int has = std::ranges::min(cpus_each(slices_of(machine, job, policy, plan.pool, counted)));
  const int had = std::ranges::max(cpus_each(before));
  return has < std::min(had, job.program.threads) ? too_many_threads(has) : "";
}

} // namespace

std::string find_harm(const Plan& plan, const Machine& machine, const Job& job,
                      const Policy& policy, const GpuList& counted) {
  const bool had_own_masks = job.has_separate_masks();
  // With an option such as --reserve-cpus or --cpu-only-ranks, the user has asked for the change.
  if (plan.pool != plan.team.cpus || !policy.cpu_only_ranks.empty())
    return "";
  if (had_own_masks && !plan.team.ranks.empty())
    return plan.ranks.size() == 1 && plan.pool != job.cpus
               ? harm_of_slices(plan, machine, job, policy, counted)
               : "";
  const std::vector<CpuSet> before = had_own_masks ? job.masks() : std::vector<CpuSet>{};
  const int threads = job.program.threads;
  if (before.empty() && threads == 0)
    return "";
  std::vector<CpuSet> after;
  for (const Placement& rank : plan.ranks)
    after.push_back(rank.cpus);

  // No rank may end up with fewer CPUs than before and also fewer than it has OpenMP threads. If
  // the launcher bound nothing, each rank is taken to have had an even share of the pool.
  const int even_share = plan.pool.count() / std::max(job.size, static_cast<int>(after.size()));
  const std::vector<int> had =
      before.empty() ? std::vector(after.size(), even_share) : cpus_each(before);
  const std::vector<int> has = cpus_each(after);
  for (size_t row = 0; row < after.size(); ++row)
    if (has[row] < std::min(had[row], threads))
      return too_many_threads(has[row]);
  if (before.empty())
    return "";
  const CpuSet shared_before = shared_cpus(before);
  const CpuSet shared_after = shared_cpus(after);
  for (size_t row = 0; row < after.size(); ++row)
    if (!before[row].meets(shared_before) && after[row].meets(shared_after))
      return "ranks that have CPUs to themselves would have to share them";
  const NearCpus near(machine, counted, plan.pool);
  for (size_t row = 0; row < after.size(); ++row)
    if (moves_away(near, devices_in(plan.ranks[row].gpus), before[row], after[row]))
      return "a rank would lose CPUs that are near its GPU";
  return "";
}

} // namespace gpubind
