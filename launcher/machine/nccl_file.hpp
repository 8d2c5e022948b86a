// The firmware of a virtual machine often does not say which socket a GPU is on. Clouds then ship
// that in a topology file for NCCL, which the variable NCCL_TOPO_FILE names.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Gives the GPUs and network cards whose place is not known the CPUs that the file names for them.
// The file is read only if there is such a GPU. If it cannot be used, the machine gets a
// `nccl_file_problem`, and is otherwise left as it is.
void place_devices_by_nccl_file(Machine& machine, const std::string& path);

} // namespace gpubind
