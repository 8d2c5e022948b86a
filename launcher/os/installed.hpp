// Finds the files of gpubind itself. They are found relative to the running program, so that an
// installed tree can be moved.
#pragma once

#include <string>
#include <string_view>

namespace gpubind {

// The paths of `gpubind` and of `gpubind-tools`. Each throws an Error if the program is missing.
std::string command_file();
std::string tools_file();

// The paths of the shim, and of a file in lib/gpubind. Each is empty if the file is missing.
std::string shim_file();
std::string private_file(std::string_view name);

} // namespace gpubind
