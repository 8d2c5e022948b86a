// Keeps a process on its GPU: folds ordinals, steers libraries, supplies the default device, and
// notices when the process ends up elsewhere.
#pragma once

#include "cuda/api.hpp"

namespace gpubind {

void before_init();
cuda::Result after_init(cuda::Result result);

// The ordinal to use for one that a program asks the driver or the runtime for.
int fold_ordinal(int ordinal);
int fold_runtime_ordinal(int ordinal);

// A steered library's device 0 is the rank's GPU. Other devices stay what they are, so it does
// not matter whether the library got its handle from cuDeviceGet or wrote 0 itself.
cuda::Device steer(cuda::Device device);

// Whether a thread with no context may need another default than device 0.
bool has_default_device();

// Gives the calling thread a context on the rank's GPU, unless it has had one. cudart adopts the
// current context where there is one, and only otherwise takes device 0.
void supply_default_context();

// The program has made or retained a context on the device.
cuda::Result after_context(cuda::Result result, cuda::Device device);

// Whether it has done so on two or more.
bool uses_several_devices();

} // namespace gpubind
