// Decides whether the tasks of a node exchange the CPUs that their launcher gave them. Each task
// decides by itself, so it may go only by what all of them know alike.

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

constexpr std::string_view others_gpus_unknown = "the GPUs of the other ranks are not known";

// The GPU that the rank at `position` opens, out of `ranks` that see the same `gpus`. Programs
// count either round the GPUs (0,1,0,1) or in blocks (0,0,1,1).
GpuList likely_gpus(const GpuList& gpus, size_t position, size_t ranks, bool in_blocks) {
  if (ranks == 1 || gpus.empty())
    return gpus;
  return {gpus[in_blocks && ranks > gpus.size() ? position * gpus.size() / ranks
                                                : position % gpus.size()]};
}

// The GPUs that each task of the node is taken to use. `visible` are those of this task's team.
std::vector<GpuList> gpus_of_tasks(const Plan& plan, const Job& job, const GpuList& visible,
                                   bool in_blocks) {
  std::vector<GpuList> gpus;
  const bool one_team = plan.team.ranks.empty();
  if (one_team && plan.view != View::all) { // gpubind has chosen them
    for (const Placement& rank : plan.ranks)
      gpus.push_back(devices_in(rank.gpus));
    return gpus;
  }
  const auto list_of = [&](const Task& task) {
    return one_team ? visible : task.gpus.value_or(GpuList{});
  };
  std::map<GpuList, size_t> sizes;
  for (const Task& task : job.tasks)
    ++sizes[list_of(task)];
  std::map<GpuList, size_t> positions;
  for (const Task& task : job.tasks) {
    const GpuList list = list_of(task);
    gpus.push_back(likely_gpus(list, positions[list]++, sizes[list], in_blocks));
  }
  return gpus;
}

// Slurm has given each task a GPU, and no task knows who has which of the others. They can still
// agree on the CPUs for each GPU. That harms nobody if every GPU gets CPUs that are next to it.
Exchange exchange_by_gpu(const Machine& machine, const Job& job, const NearCpus& near,
                         const std::vector<CpuSet>& before) {
  const GpuList& dealt = job.dealt_gpus;
  if (dealt.size() != before.size() || group_by_mask(before).size() != before.size())
    return {{}, others_gpus_unknown};
  std::vector<GpuList> gpus;
  for (const Gpu* gpu : dealt)
    gpus.push_back({gpu});
  const std::vector<CpuSet> after = exchange_cpus(machine, near, before, gpus);
  for (size_t position = 0; position < dealt.size(); ++position)
    if (!after[position].within(dealt[position]->pci.near) ||
        after[position].count() != job.cpus.count())
      return {{}, others_gpus_unknown};
  return {{after[std::ranges::find(dealt, job.gpus.allowed[0].gpu) - dealt.begin()]}, {}};
}

} // namespace

Exchange exchange_among_tasks(const Plan& plan, const Machine& machine, const Job& job,
                              const GpuList& visible, const GpuList& counted) {
  const std::vector<CpuSet> before = job.masks();
  if (before.empty() || std::ranges::any_of(job.tasks, &Task::pinned))
    return {{}, "the CPUs of the other ranks are not known, or were chosen on purpose"};
  CpuSet all = plan.team.cpus;
  for (const CpuSet& mask : before)
    all |= mask;
  const NearCpus near(machine, counted, all);
  if (!std::ranges::all_of(job.tasks, [](const Task& task) { return task.gpus.has_value(); }))
    return exchange_by_gpu(machine, job, near, before);

  const std::vector<GpuList> gpus = gpus_of_tasks(plan, job, visible, false);
  const std::vector<CpuSet> after = exchange_cpus(machine, near, before, gpus);
  if (after == before)
    return {{}, "no exchange of CPUs among the ranks brings one nearer to its GPU"};
  for (const std::vector<GpuList>& guess : {gpus, gpus_of_tasks(plan, job, visible, true)})
    for (size_t task = 0; task < before.size(); ++task)
      if (const CpuSet next_to = cpus_next_to(guess[task]);
          moves_away(near, guess[task], before[task], after[task]) ||
          (after[task] & next_to).count() < (before[task] & next_to).count())
        return {{}, "an exchange of CPUs could take a rank further from the GPU that it picks"};
  Exchange exchange;
  for (const Placement& rank : plan.ranks)
    exchange.cpus.push_back(after[static_cast<size_t>(rank.rank.value_or(LocalRank{}))]);
  return exchange;
}

} // namespace gpubind
