// How well GPUs are connected to each other.
#pragma once

#include "planner/job.hpp"

#include <map>

namespace gpubind {

// The bandwidth from each card to what its links end at.
using Wires = std::map<std::pair<PciAddress, PciAddress>, int>;

// An NVLink end that is no GPU is a switch, which joins all the cards that lead to any.
void add_links(Machine& machine, const Wires& wires, LinkKind kind);

// Whether the two are parts of one card: its dies, tiles or partitions.
bool on_one_card(const Machine& machine, const Gpu& a, const Gpu& b);

// Whether traffic between the two can turn round in a PCIe switch, below the CPU.
bool on_one_switch(const Gpu& a, const Gpu& b);

// The strength of the connection between each two of some GPUs. From the strongest: one card, a
// link (by its bandwidth), a PCIe switch, one NUMA domain, one socket. A null GPU has none.
class Bonds {
public:
  Bonds(const Machine& machine, const GpuList& gpus);

  // GPUs are named by their positions in the list.
  [[nodiscard]] int64_t between(size_t a, size_t b) const { return strengths_[a * size_ + b]; }

  // These leave out mere nearness, where the traffic still crosses the CPU.
  [[nodiscard]] int64_t direct(size_t a, size_t b) const;
  [[nodiscard]] int64_t direct_within(const std::vector<size_t>& group) const;

  // The best-connected `count` of `among`, in ascending order; of equally good sets, the earliest.
  [[nodiscard]] std::vector<size_t> best(const std::vector<size_t>& among, size_t count) const;

private:
  size_t size_;
  std::vector<int64_t> strengths_;
};

// The best-connected `count` of the GPUs, in their order; all of them if there are no more.
GpuList best_connected(const Machine& machine, const GpuList& gpus, size_t count);

} // namespace gpubind
