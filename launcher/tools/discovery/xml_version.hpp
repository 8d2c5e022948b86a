// hwloc 3 writes a version of its XML that hwloc 2 refuses to read.
#pragma once

#include <string>

namespace gpubind {

// Rewrites XML of version 3 as version 2. Any other text is returned as it is.
std::string downgrade_xml(std::string xml);

} // namespace gpubind
