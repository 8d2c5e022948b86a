// Gives each rank the network ports that are nearest to its GPUs, all on one fabric.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

} // namespace gpubind
