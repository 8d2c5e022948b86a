// Describes the links between GPUs in a few short lines, for the pictures of a plan.

#include "tools/output/layout.hpp"

#include "common/modes.hpp"
#include "planner/links.hpp"

#include <limits>

namespace gpubind {
namespace {

using GpuSet = IndexSet<struct GpuTag, max_gpus>;

// For each GPU, the GPUs that it is linked to. All are numbered by their position in
// `Machine::gpus`.
using LinkedGpus = std::vector<GpuSet>;

// Lists groups of GPUs that are all linked to each other, until every link is in some group. Eight
// fully connected GPUs thus read `0-7`, and not as 28 pairs. Each group starts from a link that is
// not covered yet, and takes in every GPU that is linked to all its members.
std::string name_groups(const Machine& machine, LinkedGpus neighbours) {
  // The partitions of one card share its links. Count them as linked, so that they form one group.
  for (size_t a = 0; a < neighbours.size(); ++a)
    for (size_t b = 0; b < neighbours.size(); ++b)
      if (a != b && !neighbours[a].empty() &&
          machine.gpus[a].pci.address == machine.gpus[b].pci.address)
        neighbours[a].add(static_cast<int>(b));
  std::vector<GpuSet> groups;
  LinkedGpus named(neighbours.size());
  for (size_t first = 0; first < neighbours.size(); ++first)
    for (const int second : neighbours[first]) {
      if (named[first].has(second))
        continue;
      GpuSet group{static_cast<int>(first), second};
      for (const int other : neighbours[first] & neighbours[second])
        if (group.within(neighbours[other]))
          group.add(other);
      GpuSet& indexes = groups.emplace_back();
      for (const int member : group) {
        named[member] |= group;
        indexes.add(machine.gpus[member].index);
      }
    }
  return join(groups, "; ");
}

} // namespace

std::vector<std::string> describe_links(const Machine& machine) {
  std::map<std::pair<PciAddress, PciAddress>, const Link*> links;
  for (const Link& link : machine.links)
    links[{link.first, link.second}] = &link;
  // The key holds the strength with a minus sign, so that the strongest kind of link is listed
  // first.
  std::map<std::pair<int, std::string>, LinkedGpus> kinds;
  const auto connect = [&](size_t a, size_t b, int strength, const std::string& name) {
    LinkedGpus& neighbours = kinds[{-strength, name}];
    neighbours.resize(machine.gpus.size());
    neighbours[a].add(static_cast<int>(b));
    neighbours[b].add(static_cast<int>(a));
  };
  for (size_t b = 0; b < machine.gpus.size(); ++b)
    for (size_t a = 0; a < b; ++a) {
      const Gpu& first = machine.gpus[a];
      const Gpu& second = machine.gpus[b];
      if (first.vendor != second.vendor)
        continue;
      const auto link = links.find({first.pci.address, second.pci.address});
      if (link != links.end())
        connect(a, b, link->second->bandwidth,
                cat(word_for(link->second->kind), ", ", link->second->bandwidth / 1000, " GB/s"));
      if (on_one_card(machine, first, second))
        connect(a, b, std::numeric_limits<int>::max(), "one card");
      else if (on_one_switch(first, second))
        connect(a, b, 0, "PCIe switch");
    }
  std::vector<std::string> lines;
  lines.reserve(kinds.size());
  for (const auto& [kind, neighbours] : kinds)
    lines.push_back(cat(kind.second, ": GPUs ", name_groups(machine, neighbours)));
  return lines;
}

} // namespace gpubind
