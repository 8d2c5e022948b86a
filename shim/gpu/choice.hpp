// Which GPU a process means, in terms that hold for every back end.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Whether a program may have taken the ordinal from its rank. The bound keeps one that counts
// devices until one fails from counting for ever.
bool may_mean_rank(const Record& record, int ordinal);

// The device to use for an ordinal that may lie past the `count` that a rank sees.
int fold_onto(int ordinal, int count);

// Under the view `own-first`, whether the ordinal that a program gives its runtime stands for
// device 0. Call it for every choice: only the first counts.
bool means_own_gpu(const Record& record, int ordinal);

// Whether the code at `caller` belongs to a library that --steer names.
bool is_steered(const void* caller);

// Whether the process has a library that hands a steered library's device number on to one that is
// not steered. The two would then share pointers across GPUs, so nothing may be steered. The first
// answer stands, since device 0 must not change its meaning.
bool shares_device_numbers();

// Tells of a steered library that will label its results as being on device 0.
void warn_of_wrong_dlpack_device(const void* caller);

} // namespace gpubind
