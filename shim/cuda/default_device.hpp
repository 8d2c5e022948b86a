// Makes the rank's GPU the default device under the view `all`. CUDA's runtime adopts a thread's
// current context if there is one, and takes device 0 only if there is none. So when the runtime
// asks for the current context, the shim lends the thread one on the rank's GPU.
//
// The loan is one reference to the primary context. If the thread moves to another context before
// anything has been made in ours, the reference is given back, and the context ends with it.
// That is not done beside a library whose calls the shim does not see.
//
// A context takes hundreds of megabytes, so cudaGetDevice is answered without one. On a GPU in an
// exclusive compute mode, a context also locks every other process out. There only the runtime is
// lent one, when it is about to work.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Whether a thread with no context may need another default than device 0.
bool has_default_device();

// The calling thread has opened a context through the driver.
void note_own_context();

// These carry out cudaSetDevice and cudaGetDevice, where `real` is the runtime's function.
cuda::Result set_device(cuda::Result (*real)(int), int ordinal);
cuda::Result get_device(cuda::Result (*real)(int*), int* ordinal);

// The code at `caller` has looked up the driver's function `name`. That can show that it is a
// statically linked runtime.
void note_lookup(const char* name, const void* caller);

// Before the code at `caller` asks the driver for the thread's context or device. An error means
// that the thread cannot have the device that it has been told, and is to be passed on.
cuda::Result supply_default_context(const void* caller);

// Before the thread makes something in its current context.
void before_work();

// Around a call that makes `context` current. `stacks`: the earlier one returns when it is popped.
void before_switch(cuda::Context context);
cuda::Result after_switch(cuda::Result result, cuda::Context context, bool is_push);

} // namespace gpubind
