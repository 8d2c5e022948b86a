// Converts a Machine to lines of text and back. gpubind-tools prints this text when it has read the
// hardware with hwloc, and `gpubind` stores it in the cache. The text leaves out what only a
// running driver knows, such as which GPUs this job may use.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

std::string serialise(const Machine& machine);

// Returns nothing if the text is malformed, or describes a machine that the planner could not work
// on, such as one with no CPU.
std::optional<Machine> deserialise(std::string_view text);

} // namespace gpubind
