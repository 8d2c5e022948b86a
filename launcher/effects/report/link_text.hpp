// The links between a machine's GPUs, in words.
#pragma once

#include "core/machine.hpp"

namespace gpubind {

// A line for each kind and speed of link, as in `NVLink, 50 GB/s: GPUs 0-3; 4-7; 0,4`. Each group
// is of GPUs that are all linked to each other.
std::vector<std::string> describe_links(const Machine& machine);

} // namespace gpubind
