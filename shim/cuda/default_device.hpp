// Makes the rank's GPU the default device under the view `all`, where the rank sees all the job's
// GPUs. Without this, a program that never picks a device would use device 0 in every rank.
//
// CUDA's runtime adopts the thread's current context if there is one, and falls back to device 0
// only if there is none. So when the runtime asks the driver for the current context, the shim
// first makes a context on the rank's GPU current. We say that it lends the thread this context.
//
// The loan is one reference to the primary context of the rank's GPU. The thread may still go on to
// choose another device. If it switches to another context before anything has been created in the
// lent one, the shim releases the reference, which ends the unused context. The shim does not
// release it if a library bypasses the hooks (see interpose/bypass.hpp), since that library may
// have created something there unseen.
//
// A context takes hundreds of megabytes, so the shim answers cudaGetDevice with the rank's GPU and
// makes no context for it. On a GPU in an exclusive compute mode, a context also locks out every
// other process. There the shim lends a context only to CUDA's runtime, and only when the runtime
// is about to do work.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Returns whether this process is a rank under the view `all`. Only then may a thread without a
// context need a default other than device 0.
bool has_default_device();

// Notes that the calling thread has created or retained a context through the driver. It has
// thereby chosen a device, and needs no default.
void note_own_context();

// These carry out cudaSetDevice and cudaGetDevice. `real` is the runtime's function.
cuda::Result set_device(cuda::Result (*real)(int), int ordinal);
cuda::Result get_device(cuda::Result (*real)(int*), int* ordinal);

// Notes that the code at `caller` has looked up the driver's function `name`. The name can reveal
// that the caller is a statically linked copy of CUDA's runtime.
void note_lookup(const char* name, const void* caller);

// Call this before the code at `caller` asks the driver for the thread's context or device. It
// lends the thread a context if the thread should have one. An error means that the thread cannot
// have the device that cudaGetDevice has named to it, and the hook must return that error.
cuda::Result supply_default_context(const void* caller);

// Call this before the thread creates something, such as memory or a stream, in its current
// context. If that is the lent context, the shim keeps it for good.
void before_work();

// Call these before and after a driver call that makes `context` current. `is_push` is true if the
// call pushes it onto the thread's stack, so that the earlier context returns when it is popped.
void before_switch(cuda::Context context);
cuda::Result after_switch(cuda::Result result, cuda::Context context, bool is_push);

} // namespace gpubind
