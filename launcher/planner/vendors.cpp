#include "planner/vendors.hpp"

namespace gpubind {
namespace {

constexpr unsigned huawei = 0x19e5;

// On a node with GPUs of several vendors, the earlier row wins. Intel is last, because its GPU is
// often just integrated graphics.
constexpr std::array<Vendor, 6> table{{
    {.name = "nvidia",
     .pci_vendor = 0x10de,
     .variable = "CUDA_VISIBLE_DEVICES",
     .pci_order_variable = "CUDA_DEVICE_ORDER",
     .pci_order_value = "PCI_BUS_ID",
     .control_nodes = "/dev/nvidiactl,/dev/nvidia-uvm",
     .affinity_variable = "TLLM_NUMA_AWARE_WORKER_AFFINITY",
     .hwloc_prefix = "nvml",
     .hwloc_uuid = "NVIDIAUUID",
     .fastest_first = true,
     .cuda = true},
    {.name = "amd",
     .pci_vendor = 0x1002,
     .variable = "ROCR_VISIBLE_DEVICES",
     .stacked_variables = "HIP_VISIBLE_DEVICES,CUDA_VISIBLE_DEVICES",
     .dependent_variable = "GPU_DEVICE_ORDINAL", // read by OpenCL
     .control_nodes = "/dev/kfd",
     .affinity_variable = "HSA_OVERRIDE_CPU_AFFINITY_DEBUG",
     .hwloc_prefix = "rsmi",
     .hwloc_uuid = "AMDUUID"},
    {.name = "cambricon",
     .pci_vendor = 0xcabc,
     .variable = "MLU_VISIBLE_DEVICES",
     .preferred_variable = "CN_VISIBLE_DEVICES",
     .any_class = true},
    {.name = "mthreads", .pci_vendor = 0x1ed5, .variable = "MUSA_VISIBLE_DEVICES"},
    {.name = "ascend",
     .pci_vendor = huawei,
     .variable = "ASCEND_RT_VISIBLE_DEVICES",
     .control_nodes = "/dev/davinci_manager",
     .keeps_order = false},
    {.name = "intel",
     .pci_vendor = 0x8086,
     .variable = "ZE_AFFINITY_MASK",
     .pci_order_variable = "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
     .pci_order_value = "1",
     .hierarchy_variable = "ZE_FLAT_DEVICE_HIERARCHY",
     .keeps_order = false,
     .is_mask = true},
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
  // The model numbers of Ascend cards start with 0xd. Huawei's other devices are console chips, and
  // the compression engines of its processors.
  if (device.vendor == huawei)
    return device.model >> 12 == 0xd ? row : nullptr;
  const bool display = device.class_id >> 8 == 0x03;
  // Intel uses the accelerator class for its NPUs and FPGAs, which are not GPUs.
  const bool accelerator = device.class_id == 0x1200 && row->name != "intel";
  // The Rage XL and the ES1000 are the console chips of older server boards.
  const bool console = row->name == "amd" && (device.model == 0x4752 || device.model == 0x515e);
  return (row->any_class || display || accelerator) && !console ? row : nullptr;
}

bool is_unknown_accelerator(const PciDevice& device) {
  constexpr unsigned amazon = 0x1d0f; // its Trainium has the class of a system peripheral
  constexpr unsigned google = 0x1ae0; // its TPU has the class "unassigned"
  // The first four classes are accelerators, co-processors, and the two kinds of display controller
  // that are not a VGA console.
  const bool computes = device.class_id == 0x1200 || device.class_id == 0x0b40 ||
                        device.class_id == 0x0302 || device.class_id == 0x0380 ||
                        (device.class_id == 0x0880 && device.vendor == amazon) ||
                        (device.class_id == 0xff00 && device.vendor == google);
  return computes && std::ranges::count(table, device.vendor, &Vendor::pci_vendor) == 0;
}

} // namespace gpubind
