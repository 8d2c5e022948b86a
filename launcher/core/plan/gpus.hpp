// Which GPUs the job uses, and which of them each rank gets.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

// The allowed GPUs that --gpus names, in its order; all of them without it.
std::vector<GrantedGpu> select_gpus(const Machine& machine, const Job& job, const Policy& policy);

// The entries of --map that lie within the allowance, one for each of `ranks` ranks (for 0, all).
// Empty, with a remark, if there are too few.
struct MappedRank {
  std::vector<GrantedGpu> gpus;
  CpuSet cpus;
};
std::vector<MappedRank> resolve_map(const Job& job, const Policy& policy, const CpuSet& pool,
                                    size_t ranks, Remarks& remarks);

// Positions in the job's list of GPUs.
struct GpuShare {
  size_t first = 0;
  size_t count = 0;
};

// The share of the `seat`-th of `seats` ranks. `per_rank` is --gpus-per-rank, or 0.
GpuShare share_gpus(size_t gpus, size_t seats, size_t seat, size_t per_rank, View view);

View choose_view(const Job& job, const Policy& policy, const std::vector<GrantedGpu>& gpus,
                 Remarks& remarks);

} // namespace gpubind
