// Reads the topology file that the variable NCCL_TOPO_FILE names. The firmware of a virtual machine
// often does not say which socket a GPU is on, so clouds ship that information in a file for NCCL.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// For each GPU and network card whose nearby CPUs are not known, takes those CPUs from the file at
// `path`. The file is read only if there is such a GPU. If the file cannot be used, this sets
// `machine.nccl_file_problem` and changes nothing else.
void place_devices_by_nccl_file(Machine& machine, const std::string& path);

} // namespace gpubind
