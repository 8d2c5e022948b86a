// Tells fast cores from slow ones.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// A group of CPUs that hwloc finds alike. A number that hwloc does not know is 0.
struct CoreKind {
  CpuSet cpus;
  std::string type; // `IntelCore` or `IntelAtom`
  int capacity = 0;
  int megahertz = 0;
  int efficiency = 0; // its rank among the kinds; 0 is the one that uses least power
};

void mark_slow_cores(Machine& machine, const std::vector<CoreKind>& kinds);

// Some Xeons let a few cores run faster than the rest, which Intel calls Priority Core Turbo. If
// `model` names such a processor, this marks the other cores as slow.
void mark_priority_cores(Machine& machine, std::string_view model);

// Marks the slow cores that this machine's kernel knows of and hwloc does not. `root` is put in
// front of every path.
void read_core_kinds(Machine& machine, const std::string& root);

} // namespace gpubind
