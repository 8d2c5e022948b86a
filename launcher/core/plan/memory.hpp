// Gives ranks that have their CPUs the NUMA nodes to go with them.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

void assign_memory(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

} // namespace gpubind
