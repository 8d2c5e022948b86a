// Adds the shim to a program's LD_PRELOAD, or removes it from there.
#pragma once

#include "planner/environment.hpp"
#include "planner/error.hpp"

namespace gpubind {

// Adds the shim after any other preloads. If its file is missing, or has a path that the loader
// cannot take, this adds a remark with the severity `if_missing` and returns false.
bool preload_shim(Environment& environment, Severity if_missing, Remarks& remarks);

// Removes the shim from LD_PRELOAD, and leaves the other libraries there.
void drop_shim(Environment& environment);

} // namespace gpubind
