// Keeps a CUDA process on its GPU. This file folds ordinals and steers libraries (see
// gpu/choice.hpp for both terms), and reacts when the process opens a GPU: it warns if that is the
// wrong one, and has the process moved next to it.
#pragma once

#include "common/cuda_types.hpp"

#include <optional>

namespace gpubind {

// The cuInit hook calls these around the real function. After the first successful call,
// `after_init` checks which GPUs the driver really shows, and `is_started` returns true.
void before_init();
cuda::Result after_init(cuda::Result result);
bool is_started();

// These return the ordinal to use when the program passes `ordinal` to the driver's cuDeviceGet, or
// to the runtime's cudaSetDevice.
int fold_ordinal(int ordinal);
int fold_runtime_ordinal(int ordinal);

// Returns the device to use when the steered library at `caller` names `device`. Device 0 becomes
// the rank's GPU, and every other device stays as it is. Steering a device twice therefore changes
// nothing more, so it does not matter whether the library got its handle from cuDeviceGet or simply
// wrote 0.
cuda::Device steer(cuda::Device device, const void* caller);

// Returns the rank's GPU under the view `all`. Returns nothing under other views, or if the rank's
// GPU is device 0 anyway.
std::optional<cuda::Device> own_device();

// Call this before a new context is created on the device. It ends the process if --gpus or a lease
// does not allow the job to use that GPU.
void before_context(cuda::Device device);

// Call this after the program has tried to create or retain a context on the device. It returns
// `result`.
cuda::Result after_context(cuda::Result result, cuda::Device device);

// Notes that the program really uses the device: it has created or retained a context there, or has
// created something in the context that the shim lent it. Only the first call for each device has
// an effect.
void note_use(cuda::Device device);

// Returns whether `note_use` has been called for the device.
bool is_used(cuda::Device device);

// Returns whether the process uses at least one GPU, but not this one.
bool uses_only_others(cuda::Device device);

} // namespace gpubind
