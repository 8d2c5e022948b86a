// The leases and the queue of this node, for `gpubind status`.
#pragma once

#include "lease/names.hpp"
#include "machine/nvml.hpp"

namespace gpubind {

struct LeaseListing {
  LeaseEntry entry;
  std::string user = {};                 // empty if unknown, as is the name
  std::string name = {};                 // of the process
  std::vector<std::string> command = {}; // that a waiter is to run; empty if unknown
  std::vector<GrantedGpu> gpus = {};
};

std::vector<LeaseListing> list_leases(const Machine& machine);

struct IdleGpu {
  const Gpu* gpu;
  std::optional<uint64_t> free_bytes;
};

// The GPUs that `--gpus free` could take, were there no queue.
std::vector<IdleGpu> list_idle_gpus(const Machine& machine, const std::vector<LeaseListing>& jobs,
                                    const GpuUsers& found);

} // namespace gpubind
