// The variables that tell a program, and the libraries in it, where it has been placed.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

// `gpus` are all that the job uses or sees.
void assign_variables(Plan& plan, const Job& job, const Policy& policy,
                      const std::vector<GrantedGpu>& gpus);

} // namespace gpubind
