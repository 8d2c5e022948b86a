#include "planner/machine.hpp"

#include "planner/error.hpp"

#include <limits>
#include <set>
#include <tuple>

namespace gpubind {
namespace {

// Marks the GPUs that are there to drive a display, and not to compute. A small chip is marked if
// the machine has a large one too.
//
// A large card is harder to judge. A card with display outputs has the PCI class VGA, and a card
// without them does not, but many cards that people compute on have outputs too. So a large card is
// marked only if it is its vendor's only one with outputs, and two or more have none.
void mark_auxiliary(std::vector<Gpu>& gpus) {
  constexpr unsigned vga = 0x0300;
  const bool any_large =
      std::ranges::any_of(gpus, [](const Gpu& gpu) { return !is_small_gpu(gpu.pci); });
  for (Gpu& gpu : gpus) {
    const auto cards = [&](bool with_outputs) {
      return std::ranges::count_if(gpus, [&](const Gpu& other) {
        return other.vendor == gpu.vendor && other.partition == 0 && !is_small_gpu(other.pci) &&
               (other.pci.class_id == vga) == with_outputs;
      });
    };
    gpu.auxiliary = is_small_gpu(gpu.pci)
                        ? any_large
                        : gpu.pci.class_id == vga && cards(true) == 1 && cards(false) > 1;
  }
}

} // namespace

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

bool Machine::knows_place_of(const PciDevice& device) const {
  return std::ranges::any_of(cores, [&](const Core& c) { return !device.near.has(c.cpus[0]); }) ||
         std::ranges::all_of(cores, [&](const Core& core) {
           return core.package == cores[0].package && core.node == cores[0].node;
         });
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
  for (PciDevice& device : unknown_accelerators)
    localise(device);
  mark_auxiliary(gpus);
}

Distances::Distances(const Machine& machine)
    : machine_(machine), position_(NodeSet::capacity, -1), package_(NodeSet::capacity, -1) {
  for (size_t i = 0; i < machine.nodes.size(); ++i)
    position_[machine.nodes[i].id] = static_cast<int>(i);
  for (const Core& core : machine.cores)
    package_[core.node] = core.package;
}

int Distances::between(const NodeSet& from, int to) const {
  // These estimates are on the scale of the firmware's table of distances (ACPI's SLIT), in which
  // the distance from a node to itself is 10.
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
  constexpr size_t prefix = 4; // the length of `GPU-` or `MIG-`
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

bool is_small_gpu(const PciDevice& device) {
  const unsigned model = device.model;
  // Intel's integrated graphics are at address 00:02.0. A virtual machine may put an Arc, Flex or
  // Max card at that address too, so the model numbers of those cards are excluded.
  if (device.vendor == 0x8086)
    return device.address == PciAddress{0, 0, 2, 0} && model >> 8 != 0x56 && model >> 8 != 0xe2 &&
           model >> 8 != 0x0b;
  // These are the model numbers of AMD's APUs. Its cards are numbered from 0x6600 to 0x75ff.
  if (device.vendor == 0x1002)
    return (model >= 0x1100 && model < 0x2000) || model >> 8 == 0x98;
  // These are the ranges of model numbers of NVIDIA's smallest chips from Fermi to Turing: GK107,
  // GF119, GK208, GM107, GP107 with GP108, and TU117.
  constexpr std::array<std::pair<unsigned, unsigned>, 6> chips{{{0x0fc0, 0x0fff},
                                                                {0x1040, 0x107f},
                                                                {0x1280, 0x12bf},
                                                                {0x1380, 0x13bf},
                                                                {0x1c80, 0x1d7f},
                                                                {0x1f80, 0x1fff}}};
  return device.vendor == 0x10de && std::ranges::any_of(chips, [&](const auto& chip) {
           return model >= chip.first && model <= chip.second;
         });
}

int tiles_of(const PciDevice& device) {
  // These are the models of Intel's Data Center GPU Max that pci.ids lists with two tiles.
  const bool two = device.model == 0x0bd0 || (device.model >= 0x0bd5 && device.model <= 0x0bd8);
  return device.vendor == 0x8086 && two ? 2 : 1;
}

} // namespace gpubind
