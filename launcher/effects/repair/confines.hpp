// The CPUs and memory that another process may be moved to.
#pragma once

#include "effects/inspect/survey.hpp"

namespace gpubind {

struct Confines {
  CpuSet cpus;
  NodeSet nodes;
};

// Its cpuset, and no more than its job was given.
Confines read_confines(const Machine& machine, const Observed& process);

} // namespace gpubind
