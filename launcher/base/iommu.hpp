// Whether a device's DMA passes an IOMMU that translates it. NVIDIA does not support peer copies
// over PCIe there: they may lose data or hang, although the driver says that they work.
#pragma once

#include <string_view>

namespace gpubind {

// `root` is put in front of /sys. An IOMMU whose mode the kernel does not tell counts as one.
bool has_translating_iommu(std::string_view root, std::string_view pci);

} // namespace gpubind
