// Which GPUs the job uses, and which of them a rank sees.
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
std::vector<MappedRank> resolve_map(const Machine& machine, const Job& job, const Policy& policy,
                                    const CpuSet& pool, size_t ranks, Remarks& remarks);

// Drops integrated and display GPUs that nobody named, if the job has others.
void set_auxiliary_aside(std::vector<GrantedGpu>& gpus, const Job& job, const Policy& policy,
                         View view, Remarks& remarks);

// Replaces each card that the runtime shows as one device by its tiles.
void split_cards(std::vector<GrantedGpu>& gpus, const Machine& machine, const Job& job);

View choose_view(const Job& job, const Policy& policy, const std::vector<GrantedGpu>& gpus,
                 Remarks& remarks);

} // namespace gpubind
