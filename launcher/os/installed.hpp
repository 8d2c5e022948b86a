// The files of gpubind itself. They are found from the running program, so a tree can be moved.
// Each path is empty if this installation has no such file.
#pragma once

#include <string>
#include <string_view>

namespace gpubind {

std::string own_program();
std::string shim_file();

// A file in lib/gpubind.
std::string private_file(std::string_view name);

} // namespace gpubind
