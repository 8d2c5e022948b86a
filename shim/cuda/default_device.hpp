// Makes the rank's GPU the default under the view `all`. cudart adopts a thread's current context
// where there is one, and only otherwise takes device 0, so a thread that asks is lent one.
//
// The loan is one reference to the primary context. If the thread moves to another context before
// anything has been made in ours, the reference is given back, and the context ends with it.
// That is not done beside a library whose calls the shim does not see.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Whether a thread with no context may need another default than device 0.
bool has_default_device();

// The calling thread has picked a device itself.
void note_choice();

// Before the program asks for its context or device.
void supply_default_context();

// Before it makes something in its current context.
void before_work();

// Around a call that makes `context` current. `stacks`: the earlier one returns when it is popped.
void before_switch(cuda::Context context);
cuda::Result after_switch(cuda::Result result, cuda::Context context, bool stacks);

} // namespace gpubind
