#include "tools/discovery/hwloc_objects.hpp"

#include "planner/links.hpp"

#include <map>

namespace gpubind {
namespace {

// The PCI device that the object is or belongs to; null for a CPU, to which links may lead too.
const hwloc_obj_attr_u::hwloc_pcidev_attr_s* device_of(hwloc_obj_t object) {
  while (object != nullptr && object->type == HWLOC_OBJ_OS_DEVICE)
    object = object->parent;
  return object != nullptr && object->type == HWLOC_OBJ_PCI_DEVICE ? &object->attr->pcidev
                                                                   : nullptr;
}

} // namespace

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
  // A card with partitions has a row for each, all alike.
  Wires wires;
  for (size_t from = 0; from < addresses.size(); ++from)
    for (size_t to = 0; to < addresses.size(); ++to)
      if (const uint64_t bandwidth = matrix.values[from * addresses.size() + to];
          bandwidth > 0 && addresses[from] && addresses[to])
        wires[{*addresses[from], *addresses[to]}] =
            static_cast<int>(std::min(bandwidth, max_bandwidth));
  add_links(machine, wires, kinds.at(name));
}

} // namespace gpubind
