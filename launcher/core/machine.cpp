#include "core/machine.hpp"

#include "core/error.hpp"

#include <limits>
#include <set>
#include <tuple>

namespace gpubind {

CpuSet Machine::cpus() const {
  CpuSet all;
  for (const Core& core : cores)
    for (const int cpu : core.cpus)
      all.add(cpu);
  return all;
}

CpuSet Machine::cpus_of_node(int node) const {
  CpuSet found;
  for (const Core& core : cores)
    if (core.node == node)
      for (const int cpu : core.cpus)
        found.add(cpu);
  return found;
}

NodeSet Machine::nodes_of(const CpuSet& cpus) const {
  NodeSet found;
  for (const Core& core : cores)
    if (std::ranges::any_of(core.cpus, [&](int cpu) { return cpus.has(cpu); }))
      found.add(core.node);
  return found;
}

CpuSet Machine::socket_cpus(const CpuSet& cpus) const {
  std::set<int> packages;
  for (const Core& core : cores)
    if (std::ranges::any_of(core.cpus, [&](int cpu) { return cpus.has(cpu); }))
      packages.insert(core.package);
  CpuSet found;
  for (const Core& core : cores)
    if (packages.contains(core.package))
      for (const int cpu : core.cpus)
        found.add(cpu);
  return found;
}

std::vector<const Gpu*> Machine::gpus_of(const Vendor* vendor) const {
  std::vector<const Gpu*> found;
  for (const Gpu& gpu : gpus)
    if (gpu.vendor == vendor)
      found.push_back(&gpu);
  return found;
}

void Machine::arrange() {
  if (gpus.size() > max_gpus)
    fail("the machine has ", gpus.size(), " GPUs, past the limit of ", max_gpus,
         "; describe one node only");
  std::ranges::sort(gpus, {},
                    [](const Gpu& gpu) { return std::tie(gpu.pci.address, gpu.partition); });
  std::ranges::sort(nics, {},
                    [](const Nic& nic) { return std::tie(nic.pci.address, nic.name, nic.port); });
  const CpuSet all = cpus();
  const auto localise = [&](PciDevice& device) {
    device.near = device.near.meets(all) ? device.near & all : all;
  };
  std::vector<int> counts(vendors().size());
  for (Gpu& gpu : gpus) {
    gpu.index = counts[gpu.vendor - vendors().data()]++;
    localise(gpu.pci);
  }
  for (Nic& nic : nics)
    localise(nic.pci);
}

Distances::Distances(const Machine& machine)
    : machine_(machine), position_(NodeSet::capacity, -1), package_(NodeSet::capacity, -1) {
  for (size_t i = 0; i < machine.nodes.size(); ++i)
    position_[machine.nodes[i].id] = static_cast<int>(i);
  for (const Core& core : machine.cores)
    package_[core.node] = core.package;
}

int Distances::between(const NodeSet& from, int to) const {
  // The scale of ACPI's SLIT, where a node is at 10 from itself.
  constexpr int same_package = 12;
  constexpr int other_package = 32;
  if (from.has(to))
    return 0;
  int nearest = std::numeric_limits<int>::max();
  for (const int node : from) {
    const std::vector<int>& known = machine_.nodes[position_[node]].distances;
    const int guess = package_[node] == package_[to] ? same_package : other_package;
    nearest = std::min(nearest, known.empty() ? guess : known[position_[to]]);
  }
  return nearest;
}

bool names_by_uuid(std::string_view name, std::string_view uuid) {
  constexpr size_t prefix = 4; // `GPU-` or `MIG-`
  const auto starts = [&](std::string_view text) {
    return equal_ignoring_case(text.substr(0, name.size()), name);
  };
  return name.size() > prefix && uuid.size() > prefix &&
         (starts(uuid) || starts(uuid.substr(prefix)));
}

std::optional<Fabric> fabric_of(const PciDevice& device) {
  constexpr unsigned cray = 0x17db;
  constexpr unsigned amazon = 0x1d0f;
  constexpr unsigned infiniband_class = 0x0c06;
  if (device.class_id >> 8 != 0x02 && device.class_id != infiniband_class)
    return std::nullopt;
  if (device.vendor == cray)
    return Fabric::slingshot;
  return device.vendor == amazon ? Fabric::efa : Fabric::verbs;
}

int tiles_of(const PciDevice& device) {
  // The two-tile models of Intel's Data Center GPU Max, as pci.ids lists them.
  const bool two = device.model == 0x0bd0 || (device.model >= 0x0bd5 && device.model <= 0x0bd8);
  return device.vendor == 0x8086 && two ? 2 : 1;
}

} // namespace gpubind
