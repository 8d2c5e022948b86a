// The links between this node's GPUs, from their running drivers. NVIDIA's are known only to NVML,
// which can take a second to start, so a launch asks only if its plan depends on them.
#pragma once

#include "core/machine.hpp"

namespace gpubind {

// Fills `machine.links` unless it has some, and changes nothing else: pointers into the machine
// stay valid. Where no driver tells, there are none. `root` is put in front of every path.
void load_links(Machine& machine, const std::string& root);

// How many GPUs NVML counts; 0 if it is absent.
int nvml_gpu_count();

} // namespace gpubind
