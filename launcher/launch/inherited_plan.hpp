// Processes beneath a bound one that the shim asks about, and that need no plan of their own.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Whether the plan that the process has inherited was made elsewhere, for another program, or for
// another visible list, so that it must be planned anew.
bool needs_new_plan(const Invocation& call, const Target& target);

// Whether the process has its CPUs from a parent that the shim has moved.
bool has_moved_parent(const Invocation& call);

// Whether a program that uses a GPU has started this process, with another visible list or after it
// was moved. A rank that starts an evaluation on another GPU in that way is no wrapper.
bool is_started_by_gpu_program(const Invocation& call);

// Whether the process has other visible lists or other CPUs than its records say.
bool has_stale_records(const Invocation& call);

// The inherited environment, with those records brought up to date so that the shim does not ask
// again. The process stays on the CPUs that it has. `is_worker`: see `Record::worker`.
Environment inherited_plan(const Invocation& call, bool is_worker);

} // namespace gpubind
