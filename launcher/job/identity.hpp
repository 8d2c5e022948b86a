// The names by which the log and `gpubind status` tell jobs apart.
#pragma once

#include "job/ancestors.hpp"

namespace gpubind {

struct JobIdentity {
  std::string job;  // the scheduler's id, or else `HOST:PID` of the job's first process
  std::string step; // the same for the ranks that one launcher has started on this node
};

// `ancestors` are those of `process`.
JobIdentity identify_job(pid_t process, const Rank& rank, const Environment& environment,
                         Ancestors& ancestors);

} // namespace gpubind
