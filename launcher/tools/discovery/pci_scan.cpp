#include "tools/discovery/pci_scan.hpp"

#include "machine/sysfs.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

// Returns the bridges above a device. Its folder in sysfs is a link whose target names them, as in
// `../../../devices/pci0000:c0/0000:c0:01.1/0000:c1:00.0`.
std::string bridges_of(const std::string& directory) {
  const std::string path = directory_of(read_link(directory));
  return path.substr(std::min(path.find("pci"), path.size()));
}

} // namespace

void scan_pci(Machine& machine, const std::string& root) {
  for (const std::string& name : list_directory(pci_directory(root))) {
    const std::string directory = pci_directory(root) + name;
    const auto address = PciAddress::parse(name);
    if (!address)
      continue;
    PciDevice device{*address,
                     read_hex(directory + "/vendor"),
                     read_hex(directory + "/device"),
                     read_hex(directory + "/class") >> 8,
                     {},
                     {}};
    if (gpu_vendor(device) == nullptr && !fabric_of(device) && !is_unknown_accelerator(device))
      continue;
    device.near = read_locality(directory);
    device.bridges = bridges_of(directory);
    if (const Vendor* vendor = gpu_vendor(device))
      for (int tile = 0; tile < tiles_of(device); ++tile)
        machine.gpus.push_back({vendor, device, tile});
    else if (const auto fabric = fabric_of(device))
      machine.nics.push_back({device, *fabric});
    else
      machine.unknown_accelerators.push_back(device);
  }
  machine.arrange();
}

} // namespace gpubind
