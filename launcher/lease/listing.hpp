// Lists the leases, the queue and the idle GPUs of this node, for `gpubind status`.
#pragma once

#include "lease/entries.hpp"
#include "machine/nvml.hpp"

namespace gpubind {

// A job that holds or waits for GPUs. The texts are empty where they cannot be found out.
struct LeaseListing {
  LeaseEntry entry;
  std::string user = {};                 // the name of the job's user
  std::string name = {};                 // the name of the job's process
  std::vector<std::string> command = {}; // the command that a waiting job will run
  std::vector<GrantedGpu> gpus = {};
};

// Returns the jobs in the order of `read_entries`.
std::vector<LeaseListing> list_leases(const Machine& machine);

struct IdleGpu {
  const Gpu* gpu;
  std::optional<uint64_t> free_bytes;
};

// Returns the GPUs that `--gpus free` could take if no other job were waiting for them.
std::vector<IdleGpu> list_idle_gpus(const Machine& machine, const std::vector<LeaseListing>& jobs,
                                    const GpuUsers& found);

} // namespace gpubind
