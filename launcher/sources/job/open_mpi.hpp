// Tells Open MPI's default binding, which knows nothing of GPUs, from one that somebody chose.
#pragma once

#include "core/job.hpp"

#include <sys/types.h>

namespace gpubind {

// Whether the job's mask is what `daemon`, which runs on `pool`, gives when nothing is asked of it.
bool has_open_mpi_default_binding(const Job& job, const Machine& machine, pid_t daemon,
                                  const CpuSet& pool);

} // namespace gpubind
