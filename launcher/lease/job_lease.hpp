// `--gpus free` for a whole job.
#pragma once

#include "options/request.hpp"
#include "planner/job.hpp"

#include <sys/types.h>

namespace gpubind {

// Who asks for idle GPUs.
struct Claimant {
  pid_t process = 0;         // becomes the program
  pid_t launcher = 0;        // started this node's ranks; 0: there is none, or it cannot be seen
  uint64_t job = 0;          // see `Rank::job`
  bool starts_ranks = false; // it is no rank, and its command names a job launcher
  bool pretends = false;     // `plan` or --dry-run: take nothing and never wait
  bool inherits = false;     // an ancestor has leased the job's allowed GPUs
  bool through_scheduler = false; // the ranks that it starts get their GPUs from a scheduler
  std::string root = {};          // see `Invocation::root`
};

// Cuts the job down to GPUs that are leased for it, or fails. Returns false if it leaves the lease
// to the ranks that the command starts.
bool lease_gpus(Job& job, const Request& request, const Machine& machine, const Claimant& claimant);

} // namespace gpubind
