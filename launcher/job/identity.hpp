// Gives each job a name, so that the log and `gpubind status` can tell which processes belong
// together.
#pragma once

#include "job/ancestors.hpp"

namespace gpubind {

struct JobIdentity {
  // The scheduler's job id. Without a scheduler, it is `HOST:PID` of the job's first process.
  std::string job;
  // An id that is the same for all the ranks that one run of a launcher has started on this node.
  std::string step;
};

// Identifies the job of `process`. `rank`, `environment` and `ancestors` describe that process.
JobIdentity identify_job(pid_t process, const Rank& rank, const Environment& environment,
                         Ancestors& ancestors);

} // namespace gpubind
