#include "planner/links.hpp"

#include <numeric>
#include <set>
#include <utility>

namespace gpubind {
namespace {

constexpr int64_t weakest_direct = 1 << 10;
constexpr int64_t max_bandwidth = 1 << 22;

// Returns whether the GPU is one of the two dies of an MI250 or MI250X. Each die is a PCI device of
// its own, and the two dies of a card follow each other on the bus. That order is the only sign of
// a pair that a user can read, because some drivers report the same bandwidth for all xGMI links.
bool has_two_dies(const Gpu& gpu) {
  return gpu.pci.vendor == 0x1002 && (gpu.pci.model == 0x7408 || gpu.pci.model == 0x740c);
}

} // namespace

void add_links(Machine& machine, const Wires& wires, LinkKind kind) {
  std::set<PciAddress> cards;
  for (const Gpu& gpu : machine.gpus)
    cards.insert(gpu.pci.address);
  std::map<PciAddress, int64_t> switched;
  for (const auto& [ends, bandwidth] : wires) {
    const auto& [from, to] = ends;
    if (!cards.contains(from))
      continue;
    if (cards.contains(to) && from < to)
      machine.links.push_back({from, to, kind, bandwidth});
    else if (!cards.contains(to) && kind == LinkKind::nvlink)
      switched[from] += bandwidth;
  }
  for (const auto& [first, up] : switched)
    for (const auto& [second, down] : switched)
      if (first < second && !wires.contains({first, second}))
        machine.links.push_back({first, second, LinkKind::nvswitch,
                                 static_cast<int>(std::min({up, down, max_bandwidth}))});
}

bool on_one_card(const Machine& machine, const Gpu& a, const Gpu& b) {
  if (a.pci.address == b.pci.address)
    return true;
  if (!has_two_dies(a) || !has_two_dies(b))
    return false;
  const auto card_of = [&](const Gpu& die) {
    const auto is_earlier = [&](const Gpu& gpu) {
      return has_two_dies(gpu) && gpu.pci.address < die.pci.address;
    };
    return std::ranges::count_if(machine.gpus, is_earlier) / 2;
  };
  return card_of(a) == card_of(b) && machine.nodes_of(a.pci.near) == machine.nodes_of(b.pci.near);
}

bool on_one_switch(const Gpu& a, const Gpu& b) {
  // The first two bridges are the host bridge and a root port. Two devices can be under the same
  // root port only if there is a switch beneath it.
  constexpr int down_to_a_switch = 2;
  return shared_bridges(a.pci, b.pci) >= down_to_a_switch;
}

ConnectionTable::ConnectionTable(const Machine& machine, const GpuList& gpus)
    : size_(gpus.size()), strengths_(size_ * size_) {
  // The strengths of the different kinds of connection are far apart. In a real machine, no sum of
  // weaker connections reaches a single connection of the next stronger kind.
  constexpr int64_t one_card = int64_t{1} << 42;
  constexpr int64_t for_each_megabyte = 1 << 16;
  constexpr int one_domain = 8;
  Wires bandwidths;
  for (const Link& link : machine.links)
    bandwidths[{link.first, link.second}] = std::clamp<int>(link.bandwidth, 1, max_bandwidth);
  const auto measure = [&](const Gpu& a, const Gpu& b, const CpuSet& socket) -> int64_t {
    if (on_one_card(machine, a, b))
      return one_card;
    if (const auto link = bandwidths.find(std::minmax(a.pci.address, b.pci.address));
        link != bandwidths.end())
      return link->second * for_each_megabyte;
    if (on_one_switch(a, b))
      return weakest_direct * shared_bridges(a.pci, b.pci);
    return a.pci.near == b.pci.near ? one_domain : static_cast<int>(b.pci.near.within(socket));
  };
  for (size_t a = 0; a < size_; ++a) {
    if (gpus[a] == nullptr)
      continue;
    const CpuSet socket = machine.socket_cpus(gpus[a]->pci.near);
    for (size_t b = 0; b < a; ++b)
      if (gpus[b] != nullptr)
        strengths_[a * size_ + b] = strengths_[b * size_ + a] = measure(*gpus[a], *gpus[b], socket);
  }
}

int64_t ConnectionTable::direct(size_t a, size_t b) const {
  return between(a, b) < weakest_direct ? 0 : between(a, b);
}

int64_t ConnectionTable::direct_within(const std::vector<size_t>& group) const {
  int64_t total = 0;
  for (size_t i = 0; i < group.size(); ++i)
    for (size_t j = 0; j < i; ++j)
      total += direct(group[i], group[j]);
  return total;
}

// Trying every set would take too long with more than a dozen GPUs, so the search is greedy. It
// starts a set from each GPU in turn, and keeps adding the GPU that is best connected to the set so
// far. The strongest of those sets wins.
std::vector<size_t> ConnectionTable::best(const std::vector<size_t>& among, size_t count) const {
  constexpr size_t max_seeds = 64;
  if (count >= among.size())
    return among;
  std::vector<size_t> best;
  int64_t best_total = -1;
  for (size_t seed = 0; seed < std::min(among.size(), max_seeds); ++seed) {
    // How strongly each GPU is connected to the set so far, or -1 once the GPU is in the set.
    std::vector<int64_t> strength(among.size());
    std::vector<size_t> group;
    int64_t total = 0;
    for (size_t next = seed; group.size() < count;
         next = std::ranges::max_element(strength) - strength.begin()) {
      total += std::exchange(strength[next], -1);
      group.push_back(among[next]);
      for (size_t i = 0; i < among.size(); ++i)
        strength[i] += strength[i] < 0 ? 0 : between(among[next], among[i]);
    }
    if (total > best_total) {
      best_total = total;
      best = std::move(group);
    }
  }
  std::ranges::sort(best);
  return best;
}

GpuList best_connected(const Machine& machine, const GpuList& gpus, size_t count) {
  std::vector<size_t> all(gpus.size());
  std::iota(all.begin(), all.end(), 0);
  GpuList chosen;
  for (const size_t position : ConnectionTable(machine, gpus).best(all, count))
    chosen.push_back(gpus[position]);
  return chosen;
}

} // namespace gpubind
