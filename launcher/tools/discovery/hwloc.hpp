// Reads a machine with hwloc. These functions clear the environment, and hwloc can crash on a
// damaged file, so only a helper process calls them.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// Returns all of this machine's cores and memory, including those that the job may not use, and
// no devices. Returns nothing if hwloc cannot read the machine.
std::optional<Machine> discover_cores();

// Returns the machine that hwloc XML of version 1, 2 or 3 describes, or nothing if hwloc refuses
// the text.
std::optional<Machine> import_xml(std::string xml);

} // namespace gpubind
