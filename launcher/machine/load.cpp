#include "machine/load.hpp"

#include "machine/cache.hpp"
#include "machine/drivers.hpp"
#include "machine/nccl_file.hpp"
#include "machine/serial.hpp"
#include "machine/sysfs.hpp"
#include "os/tools_helper.hpp"
#include "planner/error.hpp"

namespace gpubind {
namespace {

// Runs gpubind-tools as a helper, and returns the machine that it has read with hwloc. `words` are
// the helper's name and arguments. `if_broken` is the error message for a helper that crashes or
// hangs, as hwloc does on some damaged files.
Machine read_with_hwloc(const std::vector<std::string>& words, std::string_view if_broken) {
  const ChildResult result = run_helper(words, std::chrono::seconds(60));
  if (result.exit_status == exit_failure)
    fail(result.last_error());
  std::optional<Machine> machine = result.succeeded() ? deserialise(result.output) : std::nullopt;
  if (!machine)
    fail(if_broken);
  return std::move(*machine);
}

Machine discover(const std::string& root) {
  return read_with_hwloc(
      {"hardware", root},
      "hwloc cannot read this machine; check that /sys is mounted, or pass --topology FILE");
}

// Returns the hardware without what the GPUs' drivers know. For this node it comes from the cache,
// and the helper runs only if the cache has no valid entry.
Machine load_hardware(const MachineSource& source) {
  if (source.topology == example_topology)
    return example_machine();
  if (!source.topology.empty())
    return read_with_hwloc({"topology", source.topology},
                           cat("topology ", quote(source.topology),
                               " is not complete hwloc XML; save it again with ",
                               "`lstopo --whole-io node.xml`"));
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
