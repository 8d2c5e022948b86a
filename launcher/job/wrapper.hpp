// A wrapper that sets the visible list after gpubind has bound its rank.
#pragma once

#include "planner/job.hpp"
#include "planner/policy.hpp"

namespace gpubind {

// `job` comes in as its launcher started it, and gets the list that `environment` now holds.
// `same_in_all` says that the wrapper is known to give every rank that very list.
void apply_wrappers_list(Job& job, const Machine& machine, const Environment& environment,
                         const Policy& policy, bool same_in_all);

} // namespace gpubind
