// Works out from the job's table of tasks which ranks share their GPUs and CPUs with this process.
//
// Ranks never talk to each other, so they can divide only what all of them know in the same way. We
// call the tasks that were given the same GPUs a team. A team divides those GPUs, and the CPUs of
// its members. Under torchrun, all the ranks of a node form one team. Under `srun --gpus-per-task`,
// each task is a team of its own. Several teams pool their CPUs only if each of them knows which
// GPUs the others hold.
#pragma once

#include "planner/job.hpp"

namespace gpubind {

struct Team {
  // The members of the team, including this process. An empty list means all the node's ranks.
  std::vector<LocalRank> ranks;
  // The GPUs of the other teams that pool their CPUs with this one.
  GpuList neighbours;
  // The CPUs that there are to divide.
  CpuSet cpus;
  // This process must keep the CPUs that it has, so `cpus` are just those, and are not divided.
  bool pinned = false;
};

Team team_of(const Job& job);

} // namespace gpubind
