// Keeps a process on its GPU: folds ordinals, steers libraries, and notices when the process ends
// up elsewhere.
#pragma once

#include "common/cuda_types.hpp"

#include <optional>

namespace gpubind {

void before_init();
cuda::Result after_init(cuda::Result result);
bool is_started();

// The ordinal to use for one that a program asks the driver or the runtime for.
int fold_ordinal(int ordinal);
int fold_runtime_ordinal(int ordinal);

// A steered library's device 0 is the rank's GPU. Other devices stay what they are, so it does
// not matter whether the library got its handle from cuDeviceGet or wrote 0 itself.
cuda::Device steer(cuda::Device device, const void* caller);

// The rank's GPU under the view `all`; nothing if that is device 0 anyway.
std::optional<cuda::Device> own_device();

// Before a new context is made on the device. It ends the process if the job may not use that GPU.
void before_context(cuda::Device device);

// The program has made or retained a context on the device.
cuda::Result after_context(cuda::Result result, cuda::Device device);

// It has done that, or has put something into the context that it was lent.
void note_use(cuda::Device device);
bool is_used(cuda::Device device);
bool uses_only_others(cuda::Device device);

} // namespace gpubind
