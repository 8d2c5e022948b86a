// The exact table of a node's tasks, in the form of GPUBIND_TASKS.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Empty if it cannot be had; the planner then goes by the scheduler's variables. The operands are
// those that task.cpp lists.
std::string task_table(std::string_view scheduler, std::span<char* const> operands,
                       const Environment& environment);

} // namespace gpubind
