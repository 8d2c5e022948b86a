// The adapter for gpubind's scheduler plugins, which know what every task was given. They pass it
// in GPUBIND_TASKS, as in `srun;0,1=0-7;2,3=8-15!`: the launcher, then for each task its GPUs by
// their place in PCI order, and its CPUs. `?` is unknown, and `!` marks CPUs that the user chose.
#pragma once

#include "core/job.hpp"

namespace gpubind {

// The number of tasks in the table, or 0 if `launcher` left none.
int count_listed_tasks(const Environment& environment, std::string_view launcher);

// Returns false, and leaves the job alone, unless the table's row for this task fits the process.
bool read_task_table(Job& job, const Machine& machine);

} // namespace gpubind
