// A machine as lines of text, for the cache and for the pipe from the child that runs hwloc.
// What only a running driver knows is left out.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

std::string serialise(const Machine& machine);

// Nothing if the text is malformed, or describes a machine that the planner could not work on.
std::optional<Machine> deserialise(std::string_view text);

} // namespace gpubind
