// Gives each rank the nearest network port that is up.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

} // namespace gpubind
