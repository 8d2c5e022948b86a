// Some job launchers keep variables from their ranks. The ranks need ours to be bound at all.
#pragma once

#include "core/environment.hpp"

namespace gpubind {

// Changes the command or its environment so that the launcher at `path` passes our variables on.
void forward_variables(std::vector<std::string>& command, const std::string& path,
                       Environment& environment);

} // namespace gpubind
