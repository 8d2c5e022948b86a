// What each vendor's kernel driver tells without being initialised: identities, partitions, and
// which GPUs a cgroup or a container hides. Where a driver is absent, the PCI data stand.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Adds to the machine's GPUs of this vendor what only their running driver knows.
void probe_driver(Machine& machine, const Vendor& vendor, const std::string& root);

// The NVIDIA GPUs that work in a sandbox with no PCI devices in sysfs: gVisor or WSL2.
int count_unlocated_gpus(const std::string& root);

// After the probes: takes out the cards that are kept for a virtual machine or a display, and those
// with no driver beside a GPU that has one. A driver may otherwise still load when it is first
// used.
void drop_driverless_cards(Machine& machine, const std::string& root);

} // namespace gpubind
