#include "machine/sysfs.hpp"

#include "os/files.hpp"

namespace gpubind {
namespace {

Nic read_port(const Nic& adapter, const std::string& name, const std::string& port,
              const std::string& directory) {
  Nic nic{adapter.pci,
          adapter.fabric,
          name,
          "",
          parse_number(port).value_or(1),
          read_attribute(directory + "/state").ends_with("ACTIVE")};
  const std::string layer = read_attribute(directory + "/link_layer");
  nic.ethernet = adapter.fabric == Fabric::verbs &&
                 (layer.empty() ? adapter.pci.class_id == ethernet_class : layer == "Ethernet");
  const std::string rate = read_attribute(directory + "/rate"); // `100 Gb/sec (4X EDR)`
  nic.rate = parse_number<uint16_t>(rate.substr(0, rate.find_first_of(". "))).value_or(0);
  return nic;
}

void add_ports(const Nic& adapter, const std::string& directory, std::vector<Nic>& ports) {
  constexpr int slingshot_rate = 200; // in Gb/s; the slowest Slingshot card
  if (adapter.fabric == Fabric::slingshot) {
    const auto interfaces = list_directory(directory + "/net");
    for (const std::string& device : list_directory(directory + "/cxi")) {
      const std::string name = interfaces.empty() ? device : interfaces.front();
      const bool down = read_attribute(cat(directory, "/net/", name, "/operstate")) == "down";
      ports.push_back({adapter.pci, adapter.fabric, name, device, 1, !down, false, slingshot_rate});
    }
    return;
  }
  for (const std::string& name : list_directory(directory + "/infiniband")) {
    const std::string all = cat(directory, "/infiniband/", name, "/ports/");
    for (const std::string& port : list_directory(all))
      ports.push_back(read_port(adapter, name, port, all + port));
  }
}

} // namespace

std::string pci_directory(const std::string& root) {
  return root + "/sys/bus/pci/devices/";
}

unsigned read_hex(const std::string& path) {
  const std::string text = read_attribute(path);
  return parse_number<unsigned>(text.starts_with("0x") ? text.substr(2) : text, 16).value_or(0);
}

CpuSet read_locality(const std::string& directory) {
  return CpuSet::parse(read_attribute(directory + "/local_cpulist")).value_or(CpuSet{});
}

std::string driver_of(const PciDevice& device, const std::string& root) {
  const std::string directory = cat(pci_directory(root), device.address);
  const std::string link = read_link(directory + "/driver");
  // The device may come from another machine's topology file. This machine may then have a quite
  // different device at the same address, so the vendor is compared too.
  return !link.empty() && read_hex(directory + "/vendor") == device.vendor ? cat(base_name(link))
                                                                           : "";
}

void refresh_locality(Machine& machine, const std::string& root, bool with_nics) {
  const CpuSet all = machine.cpus();
  const auto refresh = [&](PciDevice& device) {
    const CpuSet near = read_locality(cat(pci_directory(root), device.address)) & all;
    device.near = near.empty() ? all : near;
  };
  for (Gpu& gpu : machine.gpus)
    refresh(gpu.pci);
  if (with_nics)
    for (Nic& nic : machine.nics)
      refresh(nic.pci);
}

void read_nic_ports(Machine& machine, const std::string& root) {
  std::vector<Nic> ports;
  std::optional<PciAddress> done;
  for (const Nic& adapter : machine.nics) {
    if (adapter.pci.address == done)
      continue;
    const size_t before = ports.size();
    add_ports(adapter, cat(pci_directory(root), adapter.pci.address), ports);
    if (ports.size() > before)
      done = adapter.pci.address;
    else if (!adapter.name.empty())
      ports.push_back(adapter);
  }
  machine.nics = std::move(ports);
}

} // namespace gpubind
