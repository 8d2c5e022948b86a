// The variables that tell a program, and the libraries in it, where it has been placed. None is
// written whose effect already holds.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

void assign_variables(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

} // namespace gpubind
