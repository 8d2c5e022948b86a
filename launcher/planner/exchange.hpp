// Brings ranks and GPUs together where the job launcher has already given each rank its own CPUs.
// Either the ranks exchange CPUs, or they keep their CPUs and exchange GPUs.
#pragma once

#include "planner/near.hpp"

namespace gpubind {

// Whether the rank would be further from its GPUs on `after` than it is on `before`. One that gains
// CPUs, and has at least as many near ones as it had, is not.
bool moves_away(const NearCpus& near, const GpuList& gpus, const CpuSet& before,
                const CpuSet& after);

// New masks for ranks that have `masks` and use `gpus`. Each rank gets as many CPUs and cores as it
// had, as near to its GPUs as can be, and shares them with as many ranks as before. If the masks
// overlap only in part, they are returned as they are.
std::vector<CpuSet> exchange_cpus(const Machine& machine, const NearCpus& near,
                                  const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& gpus);

// For each rank, the position in `choices` of the GPUs that are nearest to its mask. Rank r has
// choice r unless another is nearer. No choice is given twice, and there may be more than ranks.
std::vector<size_t> exchange_gpus(const Machine& machine, const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& choices);

} // namespace gpubind
