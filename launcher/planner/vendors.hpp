// One row for each GPU vendor: how its devices are recognised and how a process is told which to
// use. docs/reference.md cites the source of each rule.
#pragma once

#include "planner/pci.hpp"

namespace gpubind {

struct Vendor {
  std::string_view name;
  unsigned pci_vendor = 0;
  std::string_view variable;                // its visible-device list
  std::string_view preferred_variable = {}; // where this one is set, it is read instead
  // Lists that a higher layer applies to what `variable` leaves; the first one set counts.
  std::string_view stacked_variables = {};
  // Another layer's list, which the main runtime ignores. It must still fit what `variable` leaves.
  std::string_view dependent_variable = {};
  // `NAME=value` that makes the runtime count in PCI order.
  std::string_view pci_order_variable = {};
  std::string_view pci_order_value = {};
  // With this variable at COMPOSITE, a card is one device and its tiles are `card.tile`.
  std::string_view hierarchy_variable = {};
  std::string_view control_nodes = {}; // device nodes that every process needs
  // At 0, this variable keeps a library of the vendor's from leaving the CPUs that it inherits.
  std::string_view affinity_variable = {};
  std::string_view hwloc_prefix = {}; // of the OS devices that hwloc's plugin for it makes
  std::string_view hwloc_uuid = {};
  bool any_class = false;     // all of its PCI devices are accelerators
  bool fastest_first = false; // by default, unlike GPUs are counted in an order we cannot know
  bool keeps_order = true;    // devices appear in the order of the list
  // The list is a mask: an empty one hides nothing, and an entry that names no device is skipped.
  bool is_mask = false;
  bool cuda = false; // the shim acts on its driver
};

std::span<const Vendor> vendors();
const Vendor* find_vendor(std::string_view name);

// The vendor of a GPU, or null if the device is none.
const Vendor* gpu_vendor(const PciDevice& device);

// Whether jobs may compute on the device, though it is of none of these vendors.
bool is_unknown_accelerator(const PciDevice& device);

} // namespace gpubind
