// Finds this machine's GPUs and network cards in sysfs.
//
// hwloc can do that too, but it reads the configuration space of every PCI device. That is slow on
// a node with hundreds of them, and it wakes GPUs that are asleep.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Adds the GPUs to the machine, and each network adapter as a Nic that has no name yet. `root` is
// put in front of every path.
void scan_pci(Machine& machine, const std::string& root);

} // namespace gpubind
