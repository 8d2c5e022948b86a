// Divides cores among ranks, nearest first.
#pragma once

#include "planner/job.hpp"
#include "planner/machine.hpp"

#include <map>

namespace gpubind {

struct CoreShare {
  CpuSet cpus;
  std::vector<size_t> cores; // positions in the pool
  bool borrowed = false;     // from the slice of another job's GPU
  bool spread = false;       // as whole domains, which need not be its GPU's
};

struct CoreDemand {
  std::vector<Core> cores;                     // the pool, in topology order
  std::vector<std::vector<const Gpu*>> ranks;  // the GPUs of each; none for a CPU-only rank
  std::vector<const Gpu*> spare = {};          // the job's, but no rank's
  std::vector<const Gpu*> foreign = {};        // other jobs': their slices are left alone
  std::vector<CpuSet> sockets = {};            // whose GPUs are all the job's, and so their cores
  bool hand_out_all = false;                   // also cores that are next to none of the GPUs
  size_t per_rank = 0;                         // 0: as many as there are
  std::map<const Gpu*, CoreShare> slices = {}; // of the GPUs whose slices are settled already
};

struct CoreDivision {
  std::vector<CoreShare> shares;
  std::vector<size_t> users; // of each core: several only for lack of cores
  size_t idle = 0;           // cores of the job that no rank got
};

// `demand.cores` must not be empty, and must suffice for `per_rank`.
CoreDivision divide_cores(const Machine& machine, const CoreDemand& demand);

// Ways to cut a list of cores into even parts.
using CoreList = std::vector<size_t>; // positions in a pool of cores

// `count` parts that differ by one core at most, and by one fast core at most. In each the fast
// cores come first. None spans sockets or domains if such parts can all avoid that.
std::vector<CoreList> split_cores(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count);

// The cores of one socket for each of its GPUs, along the borders of NUMA domains: as many whole
// domains for each GPU, or as many GPUs for each domain. Empty if the domains do not divide evenly,
// or if each has a GPU next to it anyway.
std::vector<CoreList> deal_domains(const Machine& machine, const std::vector<Core>& pool,
                                   const CoreList& socket, const GpuList& gpus);

} // namespace gpubind
