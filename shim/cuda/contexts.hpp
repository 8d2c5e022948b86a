// Tracks every way in which a CUDA context is created or ends. The shim keeps data about contexts:
// their peer access, and which memory they own. It must drop that data when a context ends, because
// the driver reuses the context's address for a new one.
//
// Most of these functions carry out a call of the program. `real` is the function that the call
// would have reached without the shim.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Call this after the driver has created a context. It drops any data about an earlier context at
// the same address, and returns `result`.
cuda::Result after_create(cuda::Result result, const cuda::Context* created);
cuda::Result destroy_context(cuda::Result (*real)(cuda::Context), cuda::Context context);
cuda::Result detach_context(cuda::Result (*real)(cuda::Context), cuda::Context context);
cuda::Result destroy_green_context(cuda::Result (*real)(void*), void* green);

// A device's primary context is the one that CUDA's runtime uses. The driver creates it at the
// first retain, and ends it at the last release or at a reset.
cuda::Result retain_primary(cuda::Result (*real)(cuda::Context*, cuda::Device), cuda::Context* out,
                            cuda::Device device);
cuda::Result release_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);
cuda::Result reset_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);

// Resets the locks in the child of a fork.
void forget_contexts_after_fork();

} // namespace gpubind
