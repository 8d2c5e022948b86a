// NVIDIA's Multi-Process Service. A client sees only the GPUs of its daemon, and counts among
// those.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Whether the process would be the client of a daemon that is not known to have all the job's GPUs.
bool mps_may_renumber(const Environment& environment, const std::string& root);

} // namespace gpubind
