// The files that are installed with gpubind, in a tree that may have been moved.
#pragma once

#include <string>
#include <string_view>

namespace gpubind {

// The path of a file in lib/gpubind; empty if this installation has no such file.
std::string private_file(std::string_view name);

} // namespace gpubind
