// Decides whether a process can keep the plan that it has inherited from a bound ancestor.
//
// The shim asks the command whenever a program starts with something that its records do not
// expect, such as another visible list. Some of those programs need a new plan, like the one that a
// wrapper script runs after it has set CUDA_VISIBLE_DEVICES. Others stay where they are, like a
// helper that a training script starts, and only get their records brought up to date.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Returns whether the process must be planned again. It must if the inherited plan was made on
// another node or in another job, for another kind of program, or for another visible list.
bool needs_new_plan(const Invocation& call, const Target& target);

// Returns whether the process has inherited its CPUs from a parent that the shim has moved next to
// a GPU.
bool has_moved_parent(const Invocation& call);

// Returns whether a program that uses a GPU has started this process, either with another visible
// list or after the shim had moved that program. For example, a training rank may start an
// evaluation with CUDA_VISIBLE_DEVICES=3. That rank must not be taken for a wrapper script, whose
// list would lead to a new plan.
bool is_started_by_gpu_program(const Invocation& call);

// Returns whether the process has other visible lists or other CPUs than its records say.
bool has_stale_records(const Invocation& call);

// Returns the inherited environment with both records brought up to date, so that the shim does not
// ask again. The process stays on the CPUs that it has. See `Record::worker` for `is_worker`.
Environment inherited_plan(const Invocation& call, bool is_worker);

} // namespace gpubind
