// Describes a device's place in the PCI tree. gpubind identifies a GPU by its PCI address. An index
// would not do, because under a device cgroup every job's first GPU is number 0.
#pragma once

#include "planner/text.hpp"

#include <compare>

namespace gpubind {

struct PciAddress {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  unsigned function = 0;

  // Accepts the kernel's `0000:c1:00.0`, nvidia-smi's `00000000:C1:00.0` and lspci's `c1:00.0`.
  static std::optional<PciAddress> parse(std::string_view text);
  auto operator<=>(const PciAddress&) const = default; // NOLINT(modernize-use-nullptr)
};

void append(std::string& out, const PciAddress& address);

struct PciDevice {
  PciAddress address;
  unsigned vendor = 0;
  unsigned model = 0;
  unsigned class_id = 0; // class and subclass, as in 0x0302
  CpuSet near;           // the CPUs next to the device
  // The bridges above the device, from the root complex down, separated by slashes.
  std::string bridges;

  bool operator==(const PciDevice&) const = default;
};

// Returns how many bridges are above both devices. The more there are, the shorter is the path
// between the two.
int shared_bridges(const PciDevice& a, const PciDevice& b);

} // namespace gpubind
