// The only seam to hwloc. The library is loaded in a child process: a launch that finds its
// machine in the cache never pays for it, and a file that crashes it gives an error.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

// This machine's cores and memory, whatever the job is allowed, and no devices.
Machine discover_cores();

// The machine in hwloc XML of version 1, 2 or 3. Messages call the text `name`.
Machine import_xml(std::string xml, std::string_view name);

// Rewrites XML of version 3 as the version 2 that hwloc 2 reads; other text is kept as it is.
std::string downgrade_xml(std::string xml);

} // namespace gpubind
