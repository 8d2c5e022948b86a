#include "planner/team.hpp"

namespace gpubind {

Team team_of(const Job& job) {
  Team team{.ranks = {}, .neighbours = {}, .cpus = job.cpus};
  const Task* own =
      job.tasks.empty() ? nullptr : &job.tasks[static_cast<size_t>(job.rank.value_or(LocalRank{}))];
  team.pinned = own != nullptr && own->pinned;
  if (!team.pinned)
    for (const Gpu* gpu : job.dealt_gpus)
      if (std::ranges::count(job.gpus.allowed, gpu, &GrantedGpu::gpu) == 0)
        team.neighbours.push_back(gpu);
  if (own == nullptr)
    return team;

  for (int rank = 0; const Task& task : job.tasks) {
    const bool member = &task == own || (task.gpus && task.gpus == own->gpus);
    if (member)
      team.ranks.push_back(LocalRank{rank});
    if (!team.pinned && !task.pinned && task.cpus && (member || !team.neighbours.empty()))
      team.cpus |= *task.cpus;
    ++rank;
  }
  if (!team.pinned && !job.daemon_cpus.empty())
    team.cpus = job.daemon_cpus;
  if (team.ranks.size() == job.tasks.size())
    team.ranks.clear();
  return team;
}

} // namespace gpubind
