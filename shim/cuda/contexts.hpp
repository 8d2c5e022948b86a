// Tracks every way in which a context begins and ends, since what the shim knows of its pairs and
// its memory must end with it, and the driver uses its address again.
//
// `real` is what the program's call would have reached.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

cuda::Result after_create(cuda::Result result, const cuda::Context* created);
cuda::Result destroy_context(cuda::Result (*real)(cuda::Context), cuda::Context context);
cuda::Result detach_context(cuda::Result (*real)(cuda::Context), cuda::Context context);
cuda::Result destroy_green_context(cuda::Result (*real)(void*), void* green);

cuda::Result retain_primary(cuda::Result (*real)(cuda::Context*, cuda::Device), cuda::Context* out,
                            cuda::Device device);
cuda::Result release_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);
cuda::Result reset_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);

void forget_contexts_after_fork();

} // namespace gpubind
