// Reads the links between GPUs, which hwloc keeps as matrices of bandwidths.

#include "tools/discovery/hwloc_objects.hpp"

#include "planner/links.hpp"

#include <map>

namespace gpubind {
namespace {

// Returns the PCI device that the object is, or belongs to. Links may also lead to a CPU, and for
// that the result is null.
const hwloc_obj_attr_u::hwloc_pcidev_attr_s* device_of(hwloc_obj_t object) {
  while (object != nullptr && object->type == HWLOC_OBJ_OS_DEVICE)
    object = object->parent;
  return object != nullptr && object->type == HWLOC_OBJ_PCI_DEVICE ? &object->attr->pcidev
                                                                   : nullptr;
}

void read_link_matrix(Machine& machine, std::string_view name, const hwloc_distances_s& matrix) {
  constexpr uint64_t max_bandwidth = 1 << 20;
  const std::map<std::string_view, LinkKind> kinds{{"NVLinkBandwidth", LinkKind::nvlink},
                                                   {"XGMIBandwidth", LinkKind::xgmi},
                                                   {"XeLinkBandwidth", LinkKind::xe_link}};
  if (!kinds.contains(name))
    return;
  std::vector<std::optional<PciAddress>> addresses;
  for (hwloc_obj_t object : std::span(matrix.objs, matrix.nbobjs)) {
    const auto* pci = device_of(object);
    addresses.push_back(pci != nullptr
                            ? std::optional(PciAddress{pci->domain, pci->bus, pci->dev, pci->func})
                            : std::nullopt);
  }
  // A card with partitions has a row for each of them. Those rows are alike, so any one will do.
  Wires wires;
  for (size_t from = 0; from < addresses.size(); ++from)
    for (size_t to = 0; to < addresses.size(); ++to)
      if (const uint64_t bandwidth = matrix.values[from * addresses.size() + to];
          bandwidth > 0 && addresses[from] && addresses[to])
        wires[{*addresses[from], *addresses[to]}] =
            static_cast<int>(std::min(bandwidth, max_bandwidth));
  add_links(machine, wires, kinds.at(name));
}

} // namespace

void read_links(Machine& machine, hwloc_topology_t topology) {
  std::array<hwloc_distances_s*, 16> matrices{};
  unsigned count = matrices.size();
  hwloc_distances_get(topology, &count, matrices.data(), 0, 0);
  for (hwloc_distances_s* matrix : matrices)
    if (matrix != nullptr) {
      if (const char* name = hwloc_distances_get_name(topology, matrix))
        read_link_matrix(machine, name, *matrix);
      hwloc_distances_release(topology, matrix);
    }
}

} // namespace gpubind
