// Lets the user run a binder, such as numactl, taskset or hwloc-bind, inside a rank that gpubind
// has already bound. The user's choice of CPUs must win. So the shim drops the memory policy and
// the thread count that gpubind chose for the old CPUs, and lets numactl pick any CPU of the job.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Call this in a process that has inherited a binding, before any of its libraries starts. It
// handles both a binder itself and a program that a binder has started. It may remove
// OMP_NUM_THREADS from `environment`, and may widen the CPU mask until `finish_making_way`.
void make_way_for_binders(const Record& record, std::span<const char* const> command,
                          char** environment);

// Restores the CPU mask if `make_way_for_binders` has widened it. Call this after the libraries
// have started, and before the program's own code runs.
void finish_making_way();

} // namespace gpubind
