// Questions to NVIDIA's management library. Each runs in a child under a time limit.
#pragma once

#include "planner/machine.hpp"

#include <chrono>
#include <map>
#include <sys/types.h>

namespace gpubind {

constexpr std::chrono::seconds nvml_time_limit{30};

// The UUIDs of the MIG instances that this process may use; empty without NVML.
std::multimap<PciAddress, std::string> nvml_mig_instances(const std::vector<PciAddress>& cards);

struct GpuUser {
  PciAddress gpu;
  pid_t pid = 0;
  uint64_t bytes = 0;
  bool renders = false; // a graphics context; a process that also computes is listed twice
};

struct GpuUsers {
  std::vector<GpuUser> users;
  std::string problem; // if not empty, why NVML could not tell
};

enum class Uses { compute, all };

// The processes that hold a context on the machine's usable NVIDIA GPUs.
GpuUsers nvml_users(const Machine& machine, std::chrono::seconds limit = nvml_time_limit,
                    Uses uses = Uses::compute);

} // namespace gpubind
