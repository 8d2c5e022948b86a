// The table of GPU vendors. Each row says how to recognise a vendor's devices, and how to tell a
// process which of them to use. docs/reference.md cites the source of each rule.
#pragma once

#include "planner/pci.hpp"

namespace gpubind {

struct Vendor {
  std::string_view name;
  unsigned pci_vendor = 0;
  // The variable that holds the visible list, such as CUDA_VISIBLE_DEVICES.
  std::string_view variable;
  // If this variable is set, the runtime reads it instead of `variable`.
  std::string_view preferred_variable = {};
  // The variables, separated by commas, with which a higher layer picks among the GPUs that
  // `variable` leaves, as HIP does on top of ROCr. Only the first one that is set has an effect.
  std::string_view stacked_variables = {};
  // The visible list of another layer, such as OpenCL, which the main runtime ignores. Its indexes
  // also count among the GPUs that `variable` leaves, so it must be kept in step with that list.
  std::string_view dependent_variable = {};
  // Setting this variable to `pci_order_value` makes the runtime count its GPUs in PCI order.
  std::string_view pci_order_variable = {};
  std::string_view pci_order_value = {};
  // If this variable is set to COMPOSITE, the runtime shows a whole card as one device, and the
  // card's tiles are named `card.tile`.
  std::string_view hierarchy_variable = {};
  // The device nodes, separated by commas, that a process needs whichever GPU it uses.
  std::string_view control_nodes = {};
  // Setting this variable to 0 keeps one of the vendor's libraries on the CPUs that it inherits.
  std::string_view affinity_variable = {};
  // hwloc's plugin for this vendor makes an OS device for each GPU. The device's name starts with
  // `hwloc_prefix`, as in `nvml0`, and its attribute `hwloc_uuid` holds the GPU's UUID.
  std::string_view hwloc_prefix = {};
  std::string_view hwloc_uuid = {};
  // All the vendor's PCI devices are accelerators, whatever their PCI class.
  bool any_class = false;
  // By default the runtime counts the fastest GPU first, so we cannot know the order of GPUs of
  // different models.
  bool fastest_first = false;
  // The runtime numbers the devices in the order in which the visible list names them.
  bool keeps_order = true;
  // The visible list only filters the devices. An empty list hides none, and an entry that names no
  // device is skipped.
  bool is_mask = false;
  // The vendor's driver is CUDA, whose calls the shim intercepts.
  bool cuda = false;
};

std::span<const Vendor> vendors();
const Vendor* find_vendor(std::string_view name);

// Returns the vendor of the device if it is a GPU, and otherwise null.
const Vendor* gpu_vendor(const PciDevice& device);

// Returns whether the device looks like one that jobs compute on, although its vendor is not in the
// table.
bool is_unknown_accelerator(const PciDevice& device);

} // namespace gpubind
