// This machine's GPUs and NICs, from sysfs. hwloc's scan reads the configuration space of every
// PCI device; this reads two small files for most. `root` is put in front of every path.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

std::string pci_directory(const std::string& root);

// Adds the GPUs, and each network adapter as a Nic with no name yet.
void scan_pci(Machine& machine, const std::string& root);

// Reads again which CPUs are next to each GPU, and to each NIC if asked: an administrator can
// correct that at any time.
void refresh_locality(Machine& machine, const std::string& root, bool with_nics);

// Replaces each adapter by its RDMA or Slingshot ports, with their present names and states.
// An adapter that this machine lacks (one in a topology file) stays as it is.
void read_nic_ports(Machine& machine, const std::string& root);

// The name of the kernel driver that has the device; empty if none has.
std::string driver_of(const PciDevice& device, const std::string& root);

} // namespace gpubind
