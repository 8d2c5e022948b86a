#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Changes the command or its environment so that the launcher at `path` passes our variables on.
void forward_variables(std::vector<std::string>& command, const std::string& path,
                       Environment& environment);

} // namespace gpubind
