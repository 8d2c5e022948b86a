// What each vendor's kernel driver tells without being initialised: identities, partitions, and
// which GPUs a cgroup or a container hides. Where a driver is absent, the PCI data stand.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Adds to the machine's GPUs of this vendor what only their running driver knows.
void probe_driver(Machine& machine, const Vendor& vendor, const std::string& root);

// The NVIDIA GPUs that work in a sandbox with no PCI devices in sysfs: gVisor or WSL2.
int count_unlocated_gpus(const std::string& root);

} // namespace gpubind
