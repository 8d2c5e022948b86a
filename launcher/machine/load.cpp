#include "machine/load.hpp"

#include "machine/cache.hpp"
#include "machine/drivers.hpp"
#include "tools/discovery/hwloc.hpp"
#include "tools/discovery/kinds.hpp"
#include "machine/nccl_file.hpp"
#include "machine/serial.hpp"
#include "machine/sysfs.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

constexpr size_t max_topology_size = 16 * mebibyte;

Machine discover(const std::string& root) {
  Machine machine = discover_cores();
  read_core_kinds(machine, root);
  scan_pci(machine, root);
  return machine;
}

Machine load_hardware(const MachineSource& source) {
  if (source.topology == example_topology)
    return example_machine();
  if (!source.topology.empty())
    return import_xml(read_text_file(source.topology, max_topology_size, "topology"),
                      source.topology);
  if (source.cache_directory.empty())
    return discover(source.root);
  std::optional<Machine> machine;
  Cache(source, "hardware")
      .get([&] { return serialise(machine.emplace(discover(source.root))); },
           std::chrono::seconds(2),
           [&](std::string_view text, auto /*unused_for*/) {
             auto stored = deserialise(text);
             if (stored)
               machine = std::move(*stored);
             return stored.has_value();
           });
  refresh_locality(*machine, source.root, source.with_nic_ports);
  return std::move(*machine);
}

} // namespace

Machine load_machine(const MachineSource& source) {
  Machine machine = load_hardware(source);
  if (!source.ask_drivers)
    return machine;
  for (const Vendor& vendor : vendors())
    if (!machine.gpus_of(&vendor).empty())
      probe_driver(machine, vendor, source.root);
  drop_driverless_cards(machine, source.root);
  if (machine.gpus.empty())
    machine.unlocated_gpus = count_unlocated_gpus(source.root);
  if (source.with_nic_ports)
    read_nic_ports(machine, source.root);
  else
    machine.nics.clear();
  machine.arrange();
  place_devices_by_nccl_file(machine, source.nccl_file);
  return machine;
}

} // namespace gpubind
