// Decides which GPU a program means by a device number (an ordinal). These rules do not depend on
// the API, so the CUDA and HIP back ends share them. docs/shim.md describes the two mechanisms:
// - Folding turns an ordinal that the rank cannot see into one that it can. For example, rank 3
//   sees one GPU, asks for device 3, and gets device 0.
// - Steering makes device 0 mean the rank's own GPU, for the libraries that --steer lists.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Returns whether the program may have derived the ordinal from its rank, so that it may be folded.
// Larger ordinals must stay errors. Otherwise a program that tries one device after another until a
// call fails would never stop.
bool may_mean_rank(const Record& record, int ordinal);

// Returns the ordinal to use in a rank that sees `count` devices. An ordinal that is too large
// wraps around.
int fold_onto(int ordinal, int count);

// Under the view `own-first`, the rank's GPU is device 0, but a program may still ask for device
// LOCAL_RANK. Returns whether the ordinal that the program passes to cudaSetDevice or hipSetDevice
// is such a request, and so stands for device 0. Call it for every such call, because the answer
// depends on which ordinal the program passed first.
bool means_own_gpu(const Record& record, int ordinal);

// Returns whether the code at `caller` belongs to a library that --steer lists. Steering applies
// only to ranks under the view `all`.
bool is_steered(const void* caller);

// Returns whether the process has loaded a library that passes a steered library's device number on
// to a library that is not steered. The two would then work on different GPUs while they share
// pointers, so nothing may be steered. The first answer is kept for good, because device 0 must not
// change its meaning while the program runs.
bool shares_device_numbers();

// Warns once if the steered library at `caller` is known to label its results as being on device 0,
// although steering has put them on another GPU.
void warn_of_wrong_dlpack_device(const void* caller);

} // namespace gpubind
