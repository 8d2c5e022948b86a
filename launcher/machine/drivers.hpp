// Reads what each vendor's kernel driver shows in /proc, /sys and /dev, without starting a GPU
// runtime: the GPUs' UUIDs, their partitions, and which of them a cgroup or a container hides. If a
// driver is not loaded, its GPUs stay as the PCI scan found them.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Completes the machine's GPUs of this vendor with what only the running driver knows. `root` is
// put in front of every path.
void probe_driver(Machine& machine, const Vendor& vendor, const std::string& root);

// Counts the NVIDIA GPUs that work although sysfs shows no PCI device for them, as under gVisor or
// WSL2, or on a Jetson.
int count_unlocated_gpus(const std::string& root);

// Moves the cards that no job can compute on from `machine.gpus` to `machine.driverless`. Call it
// after `probe_driver`. It removes the cards whose driver keeps them for a virtual machine or a
// display, such as vfio-pci or nouveau. It removes a card with no driver only if another GPU has
// one. If none has, the driver may still be loaded when a program first uses it.
void drop_driverless_cards(Machine& machine, const std::string& root);

} // namespace gpubind
