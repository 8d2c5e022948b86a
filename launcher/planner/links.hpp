// Measures how well GPUs are connected to each other, and finds well-connected groups of them.
#pragma once

#include "planner/job.hpp"

#include <map>

namespace gpubind {

// The links that a driver or a topology file reports. The key is the address of a card and the
// address of the device at the other end. The value is the bandwidth between the two, in MB/s.
using Wires = std::map<std::pair<PciAddress, PciAddress>, int>;

// Adds the links between GPUs to `machine.links`. If an NVLink ends at a device that is not a GPU,
// that device is taken to be an NVSwitch. All the cards that lead to any switch count as linked
// with each other.
void add_links(Machine& machine, const Wires& wires, LinkKind kind);

// Returns whether the two GPUs are dies, tiles or partitions of the same card.
bool on_one_card(const Machine& machine, const Gpu& a, const Gpu& b);

// Returns whether a PCIe switch can pass traffic between the two GPUs without going through the
// CPU.
bool on_one_switch(const Gpu& a, const Gpu& b);

// A table of how strongly each pair of some GPUs is connected. From the strongest to the weakest,
// two GPUs may be on one card, joined by a link (the more bandwidth, the stronger), under one PCIe
// switch, in one NUMA domain, or on one socket. A null entry in the list is connected to nothing.
class ConnectionTable {
public:
  ConnectionTable(const Machine& machine, const GpuList& gpus);

  // The methods name each GPU by its position in the list that the constructor was given.
  [[nodiscard]] int64_t between(size_t a, size_t b) const { return strengths_[a * size_ + b]; }

  // Like `between`, but returns 0 for GPUs that only share a domain or a socket, since their
  // traffic still goes through the CPU.
  [[nodiscard]] int64_t direct(size_t a, size_t b) const;
  // Returns the sum of `direct` over all the pairs in the group.
  [[nodiscard]] int64_t direct_within(const std::vector<size_t>& group) const;

  // Returns the `count` best-connected GPUs of `among`, in ascending order. Of equally good sets,
  // it returns the earliest.
  [[nodiscard]] std::vector<size_t> best(const std::vector<size_t>& among, size_t count) const;

private:
  size_t size_;
  std::vector<int64_t> strengths_;
};

// Returns the `count` best-connected of the GPUs, in the order that they have in `gpus`. If there
// are no more than `count`, returns them all.
GpuList best_connected(const Machine& machine, const GpuList& gpus, size_t count);

} // namespace gpubind
