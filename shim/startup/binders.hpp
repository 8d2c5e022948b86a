// Makes way for the user's own numactl, taskset or hwloc-bind inside a rank.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Before any library of a process that has inherited a binding starts. It may remove an entry from
// `environment`.
void make_way_for_binders(const Record& record, std::span<const char* const> command,
                          char** environment);

// Once the libraries have started, and before the program does.
void finish_making_way();

} // namespace gpubind
