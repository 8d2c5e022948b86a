// Gives ranks that have their GPUs the CPUs to go with them.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

// Divides `plan.pool`. `gpus` are all that the job uses or sees.
void assign_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus);

// Remarks on a rank whose CPUs are not next to its GPUs.
void check_nearness(Placement& rank, const Job& job, const Team& team);

} // namespace gpubind
