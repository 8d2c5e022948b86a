// Gives each rank the nearest network port that is up.
#pragma once

#include "plan/plan.hpp"

namespace gpubind {

void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Request& request);

} // namespace gpubind
