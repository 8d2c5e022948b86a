// Decides whether the tasks of a node exchange the CPUs that their launcher gave them. Either all
// of them must move or none, but each task decides by itself. So the decision may rest only on
// facts that are the same for every task.

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

constexpr std::string_view others_gpus_unknown = "the GPUs of the other ranks are not known";

// Guesses which GPU a rank opens. The rank is number `position` out of `ranks` ranks that all see
// the same `gpus`. With four ranks on two GPUs, a program either goes round the GPUs (0,1,0,1) or
// takes them in blocks (0,0,1,1). A rank that is alone with its GPUs may use them all.
GpuList likely_gpus(const GpuList& gpus, size_t position, size_t ranks, bool in_blocks) {
  if (ranks == 1 || gpus.empty())
    return gpus;
  return {gpus[in_blocks && ranks > gpus.size() ? position * gpus.size() / ranks
                                                : position % gpus.size()]};
}

// Returns the GPUs that we expect each task of the node to use. `visible` are the GPUs that this
// task's team sees.
std::vector<GpuList> gpus_of_tasks(const Plan& plan, const Job& job, const GpuList& visible,
                                   bool in_blocks) {
  std::vector<GpuList> gpus;
  const bool one_team = plan.team.ranks.empty();
  // Unless the ranks see all the GPUs, gpubind has chosen theirs, so there is no need to guess.
  if (one_team && plan.view != View::all) {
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

// Handles the case in which Slurm has given each task one GPU, and no task knows which of the other
// GPUs went to which task. The tasks can still agree on a set of CPUs for each GPU, and each then
// takes the set of its own GPU. No task can check that the others are no worse off, so this is done
// only if every GPU gets CPUs that are all next to it, and as many as this task had.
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
  // The exchange was made for programs that go round the GPUs. Accept it only if no rank gets
  // further from its GPU, whether the program does that or takes the GPUs in blocks.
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
