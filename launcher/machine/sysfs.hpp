// Reads from sysfs the facts about PCI devices that can change between launches, and so are not
// cached. `root` is put in front of every path.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

std::string pci_directory(const std::string& root);

// Returns the number in a file such as `vendor`, which reads `0x10de`, or 0 if there is none.
unsigned read_hex(const std::string& path);

// Returns the CPUs next to the PCI device that has this folder in sysfs.
CpuSet read_locality(const std::string& directory);

// Reads again which CPUs are next to each GPU, and to each network card if `with_nics` is set. An
// administrator can correct the firmware's answer at any time.
void refresh_locality(Machine& machine, const std::string& root, bool with_nics);

// Replaces each network adapter by its RDMA or Slingshot ports, with their present names and
// states. An adapter that is only in a topology file, and not in this machine, stays as it is.
void read_nic_ports(Machine& machine, const std::string& root);

// Returns the name of the kernel driver that has the device, or nothing if no driver has it.
std::string driver_of(const PciDevice& device, const std::string& root);

} // namespace gpubind
