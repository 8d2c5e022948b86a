// The CPUs that a plan may hand out, after --reserve-cpus, --smt and --cpus.
#pragma once

#include "plan/plan.hpp"

namespace gpubind {

// The machine's cores, each cut down to its threads in `cpus`; those with none are left out.
std::vector<Core> cores_within(const Machine& machine, const CpuSet& cpus);

// The allowance less what --reserve-cpus and --smt take away. Never empty.
CpuSet usable_cpus(const Machine& machine, const Job& job, const Request& request);

// The CPUs among `usable` that --cpus names. `G` stands for the domain of `rank`'s GPUs, counted
// from the first of its CPUs, so that neighbours get different ones. Without a rank it is skipped.
CpuSet evaluate_cpus(const Machine& machine, const Job& job, const Request& request,
                     const CpuSet& usable, const Placement* rank, Remarks& remarks);

} // namespace gpubind
