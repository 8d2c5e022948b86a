// Turns hwloc's tree of objects into a Machine.
#pragma once

#include "core/machine.hpp"

#include <hwloc.h>

namespace gpubind {

// `distances` may be null. `next_bit` is hwloc_bitmap_next, from the library that made the tree.
Machine read_objects(hwloc_obj_t root, const hwloc_distances_s* distances,
                     decltype(hwloc_bitmap_next)* next_bit);

} // namespace gpubind
