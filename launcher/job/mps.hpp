// Detects NVIDIA's Multi-Process Service (MPS). A CUDA program that is a client of an MPS daemon
// sees only the daemon's GPUs, and the indexes in its visible list count among those. So an index
// may mean another GPU than it does without MPS.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Returns whether this process would be the client of an MPS daemon that may not have all the job's
// GPUs. `root` is put in front of the default path of the daemon's folder.
bool mps_may_renumber(const Environment& environment, const std::string& root);

} // namespace gpubind
