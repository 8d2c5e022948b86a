// Questions to NVIDIA's management library. Each runs in a child under a time limit.
#pragma once

#include "planner/machine.hpp"

#include <chrono>
#include <map>
#include <sys/types.h>

namespace gpubind {

constexpr std::chrono::seconds nvml_time_limit{30};

struct NvmlAnswer {
  std::string lines;      // each starts with the address of a card
  std::string problem;    // if not empty, why NVML could not tell
  bool broke_off = false; // it hung or crashed, which it may not do for the next process
};

// A line for each NVLink lane that is up: the card's address, then the other end's or `switch`.
NvmlAnswer nvml_lanes(const std::vector<PciAddress>& cards);

// How many GPUs NVML counts; 0 if it is absent.
int nvml_gpu_count();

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
  std::map<PciAddress, uint64_t> free_bytes = {};
};

enum class Uses { compute, all };

// The processes that hold a context on the machine's usable NVIDIA GPUs.
GpuUsers nvml_users(const Machine& machine, std::chrono::seconds limit = nvml_time_limit,
                    Uses uses = Uses::compute);

} // namespace gpubind
