// Tells fast cores from slow ones.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Some CPUs that hwloc finds alike. A number that it does not know is 0.
struct CoreKind {
  CpuSet cpus;
  std::string type; // `IntelCore` or `IntelAtom`
  int capacity = 0;
  int megahertz = 0;
  int efficiency = 0; // its place among the kinds, the most frugal first
};

void mark_slow_cores(Machine& machine, const std::vector<CoreKind>& kinds);

// For a Xeon with Priority Core Turbo; `model` is the processor's name.
void mark_priority_cores(Machine& machine, std::string_view model);

// What this machine's kernel knows and hwloc does not. `root` is put in front of every path.
void read_core_kinds(Machine& machine, const std::string& root);

} // namespace gpubind
