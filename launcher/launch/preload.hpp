#pragma once

#include "planner/environment.hpp"
#include "planner/error.hpp"

namespace gpubind {

// Returns false, with a remark of the given severity, if the shim cannot be preloaded.
bool preload_shim(Environment& environment, Severity if_missing, Remarks& remarks);
void drop_shim(Environment& environment);

} // namespace gpubind
