// Makes a job launcher pass gpubind's variables and the preload on to its ranks. Without this, Open
// MPI would not pass them to ranks on other nodes, and `srun --export=NONE` would not pass them at
// all.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Changes the command or its environment so that the launcher at `path` passes LD_PRELOAD and all
// the GPUBIND_* variables on.
void forward_variables(std::vector<std::string>& command, const std::string& path,
                       Environment& environment);

} // namespace gpubind
