// Builds GPUBIND_TASKS, the table of the GPUs and CPUs that the scheduler gave each task of a node.
#pragma once

#include "common/programs.hpp"
#include "planner/environment.hpp"

namespace gpubind {

// Returns an empty text if the table cannot be had. The planner then goes by the scheduler's own
// variables. `operands` are the words that follow USER in the question `task`.
//
// For Slurm, BIND_TYPE and BIND_LIST are SLURM_CPU_BIND_TYPE and SLURM_CPU_BIND_LIST as srun set
// them, before Slurm replaced them by each task's masks. DESCRIPTOR is a file that the node's COUNT
// tasks share, and TASK is the number of this one.
std::string task_table(std::string_view scheduler, Words operands, const Environment& environment);

} // namespace gpubind
