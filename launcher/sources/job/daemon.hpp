// The adapter for launchers that tell nothing but rank and size: Open MPI, Hydra, torchrun and
// the like. What their daemon has is the job's, and what a task has apart from that is its own.
#pragma once

#include "sources/job/adapter.hpp"

namespace gpubind {

void read_daemon_cpus(Job& job, const Evidence& evidence);
void read_daemon_gpus(Job& job, const Evidence& evidence);

} // namespace gpubind
