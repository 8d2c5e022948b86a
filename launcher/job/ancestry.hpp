// What the process that started the ranks shows of their common allowance. Slurm tells more, and
// has a file of its own.
#pragma once

#include "job/job.hpp"

namespace gpubind {

// Sets the job's CPUs, peers and rivals. `job.cpus.pool` comes in as the inherited mask.
void read_ancestry(Job& job, const Machine& machine, const JobLauncher& launcher);

} // namespace gpubind
