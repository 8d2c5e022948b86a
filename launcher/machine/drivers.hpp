// What each vendor's kernel driver tells without being initialised: identities, partitions, and
// which GPUs a cgroup or a container hides. Where a driver is absent, the PCI data stand.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Adds to the machine's GPUs of this vendor what only their running driver knows.
void probe_driver(Machine& machine, const Vendor& vendor, const std::string& root);

// The NVIDIA GPUs that work in a sandbox with no PCI devices in sysfs: gVisor or WSL2.
int count_unlocated_gpus(const std::string& root);

// Fills `machine.links` unless it has some, and changes nothing else: pointers into the machine
// stay valid. Where no driver tells, there are none. `root` is put in front of every path.
void load_links(Machine& machine, const std::string& root);

// How many GPUs NVML counts; 0 if it is absent.
int nvml_gpu_count();

} // namespace gpubind
