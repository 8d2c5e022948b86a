// The CPUs and memory that another process may be moved to.
#pragma once

#include "inspect/survey.hpp"

namespace gpubind {

struct Limits {
  CpuSet cpus;
  NodeSet nodes;
};

// Its cpuset, and no more than its job was given.
Limits read_limits(const Machine& machine, const Observed& process);

} // namespace gpubind
