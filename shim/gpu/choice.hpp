// Which GPU a process means, in terms that hold for every back end.
#pragma once

namespace gpubind {

// The device to use for an ordinal that may lie past the `count` that a rank sees.
int fold_onto(int ordinal, int count);

// Whether the code at `caller` belongs to a library that --steer names.
bool is_steered(const void* caller);

} // namespace gpubind
