// Brings ranks and their GPUs together where the job launcher has already given each rank CPUs of
// its own. There are two ways: the ranks exchange their CPUs, or they keep their CPUs and exchange
// their GPUs.
//
// For example, srun may put rank 0 on socket 0 and rank 1 on socket 1, while GPU 0 is on socket 1
// and GPU 1 is on socket 0. `exchange_cpus` swaps the CPUs of the two ranks. `exchange_gpus` gives
// GPU 1 to rank 0, and GPU 0 to rank 1.
#pragma once

#include "planner/near.hpp"

namespace gpubind {

// Returns whether a rank would be further from its GPUs on the CPUs `after` than on `before`. That
// is so only if it has fewer near CPUs than it had, and they are also a smaller part of its CPUs.
// So a rank that keeps its near CPUs and gains some far ones has not moved away.
bool moves_away(const NearCpus& near, const GpuList& gpus, const CpuSet& before,
                const CpuSet& after);

// Returns a new mask for each rank, where rank r has `masks[r]` and uses `gpus[r]`. Each rank gets
// as many CPUs and cores as it had, as near to its GPUs as possible, and shares them with as many
// ranks as before. If two masks overlap without being equal, or a mask has a CPU that the machine
// lacks, the masks are returned unchanged.
std::vector<CpuSet> exchange_cpus(const Machine& machine, const NearCpus& near,
                                  const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& gpus);

// Chooses for each rank the entry of `choices` whose GPUs are nearest to the rank's mask, and
// returns the positions of those entries. Rank r keeps entry r unless the exchange brings some rank
// nearer to its GPUs. No entry goes to two ranks. There may be more entries than ranks.
std::vector<size_t> exchange_gpus(const Machine& machine, const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& choices);

} // namespace gpubind
