// What the process that started the ranks shows of their common allowance. Slurm tells more, and
// has a file of its own.
#pragma once

#include "base/rank.hpp"
#include "core/job.hpp"

namespace gpubind {

// Fills in the job's tasks. `job.cpus` comes in as the inherited mask.
void read_ancestry(Job& job, const Machine& machine, const JobLauncher& launcher);

} // namespace gpubind
