// The CPUs that a plan may hand out, after --reserve-cpus, --cores, --smt and --cpus.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

// The machine's cores, each cut down to its threads in `cpus`; those with none are left out.
std::vector<Core> cores_within(const Machine& machine, const CpuSet& cpus);

// By --fast-cpus where that is given.
bool is_slow(const Core& core, const Policy& policy);

// The allowance less what --reserve-cpus, --cores and --smt take away. Never empty.
CpuSet usable_cpus(const Machine& machine, const CpuSet& allowed, const Policy& policy,
                   Remarks& remarks);

// The CPUs of the plan's pool that --cpus names. `G` stands for the domain of `rank`'s GPUs,
// counted from the first of its CPUs, so that neighbours get different ones. Without a rank it is
// skipped.
CpuSet evaluate_cpus(const Machine& machine, const Job& job, const Policy& policy, const Plan& plan,
                     const Placement* rank, Remarks& remarks);

} // namespace gpubind
