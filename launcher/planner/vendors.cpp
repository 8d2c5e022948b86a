#include "planner/vendors.hpp"

namespace gpubind {
namespace {

// On a mixed node the earlier row wins, so integrated graphics (Intel) come last.
constexpr std::array<Vendor, 5> table{{
    {.name = "nvidia",
     .pci_vendor = 0x10de,
     .variable = "CUDA_VISIBLE_DEVICES",
     .pci_order_variable = "CUDA_DEVICE_ORDER",
     .pci_order_value = "PCI_BUS_ID",
     .control_nodes = "/dev/nvidiactl,/dev/nvidia-uvm",
     .hwloc_prefix = "nvml",
     .hwloc_uuid = "NVIDIAUUID",
     .fastest_first = true,
     .cuda = true},
    {.name = "amd",
     .pci_vendor = 0x1002,
     .variable = "ROCR_VISIBLE_DEVICES",
     .stacked_variables = "HIP_VISIBLE_DEVICES,CUDA_VISIBLE_DEVICES,GPU_DEVICE_ORDINAL",
     .control_nodes = "/dev/kfd",
     .hwloc_prefix = "rsmi",
     .hwloc_uuid = "AMDUUID"},
    {.name = "cambricon",
     .pci_vendor = 0xcabc,
     .variable = "MLU_VISIBLE_DEVICES",
     .preferred_variable = "CN_VISIBLE_DEVICES",
     .any_class = true},
    {.name = "mthreads", .pci_vendor = 0x1ed5, .variable = "MUSA_VISIBLE_DEVICES"},
    {.name = "intel",
     .pci_vendor = 0x8086,
     .variable = "ZE_AFFINITY_MASK",
     .pci_order_variable = "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
     .pci_order_value = "1",
     .hierarchy_variable = "ZE_FLAT_DEVICE_HIERARCHY",
     .keeps_order = false},
}};

} // namespace

std::span<const Vendor> vendors() {
  return table;
}

const Vendor* find_vendor(std::string_view name) {
  const auto* row = std::ranges::find(table, name, &Vendor::name);
  return row == table.end() ? nullptr : row;
}

const Vendor* gpu_vendor(const PciDevice& device) {
  const auto* row = std::ranges::find(table, device.vendor, &Vendor::pci_vendor);
  if (row == table.end())
    return nullptr;
  const bool display = device.class_id >> 8 == 0x03;
  // Intel uses the accelerator class for its NPUs and FPGAs.
  const bool accelerator = device.class_id == 0x1200 && row->name != "intel";
  // The Rage XL and the ES1000 are the console chips of older server boards.
  const bool console = row->name == "amd" && (device.model == 0x4752 || device.model == 0x515e);
  return (row->any_class || display || accelerator) && !console ? row : nullptr;
}

} // namespace gpubind
