// Who shares what with this process, as the job's table of tasks shows.
//
// Ranks never talk, so they may divide only what each of them knows in the same way. Tasks that
// were given the same GPUs are a team: they divide those GPUs, and their CPUs. Several teams pool
// their CPUs only if each knows which GPUs the others hold.
#pragma once

#include "planner/job.hpp"

namespace gpubind {

struct Team {
  std::vector<LocalRank> ranks; // this process among them; empty: every rank of the node
  GpuList neighbours;           // GPUs of other teams that draw on `cpus` too
  CpuSet cpus;                  // what there is to divide
  bool pinned = false;          // `cpus` are this process's alone
};

Team team_of(const Job& job);

} // namespace gpubind
