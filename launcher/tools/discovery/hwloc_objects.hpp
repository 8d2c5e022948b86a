// Turns hwloc's tree of objects into a Machine.
#pragma once

#include "planner/machine.hpp"

#include <hwloc.h>

namespace gpubind {

// Of a NUMA node, as its own CPUs see it; 0 if the firmware does not tell.
using BandwidthOf = std::function<uint64_t(hwloc_obj_t)>;

// `distances` may be null. `next_bit` is hwloc_bitmap_next, from the library that made the tree.
Machine read_objects(hwloc_obj_t root, const hwloc_distances_s* distances,
                     decltype(hwloc_bitmap_next)* next_bit, const BandwidthOf& bandwidth_of);

// The name of the first processor; empty if the tree has none.
std::string_view model_of(hwloc_obj_t root);

std::string_view info_in(std::span<const hwloc_info_s> infos, std::string_view name);

// Does nothing for a matrix that is not of links. `name` is the matrix's.
void read_link_matrix(Machine& machine, std::string_view name, const hwloc_distances_s& matrix);

} // namespace gpubind
