// The links between GPUs, from the matrices of bandwidth that hwloc's vendor plugins save.
#pragma once

#include "core/machine.hpp"

#include <hwloc.h>

namespace gpubind {

// Does nothing for a matrix that is not of links. `name` is the matrix's.
void read_link_matrix(Machine& machine, std::string_view name, const hwloc_distances_s& matrix);

} // namespace gpubind
