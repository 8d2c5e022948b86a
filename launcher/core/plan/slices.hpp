// Ways to cut a list of cores into even parts.
#pragma once

#include "core/job.hpp"

namespace gpubind {

using CoreList = std::vector<size_t>; // positions in a pool of cores

// `count` parts that differ by one core at most, and by one fast core at most. In each the fast
// cores come first.
std::vector<CoreList> split_cores(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count);

// The cores of one socket for each of its GPUs, along the borders of NUMA domains: as many whole
// domains for each GPU, or as many GPUs for each domain. Empty if the domains do not divide evenly,
// or if each has a GPU next to it anyway.
std::vector<CoreList> deal_domains(const Machine& machine, const std::vector<Core>& pool,
                                   const CoreList& socket, const GpuList& gpus);

} // namespace gpubind
