// Reads a native program's ELF file for signs of how the program picks its GPU.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// Returns the facts that follow from the libraries that the program links and the functions that it
// imports. `file` is a descriptor that is open for reading, and `size` is the file's size in bytes.
// `added` holds the user's additions to the table of programs (see `facts_of_name`).
Facts facts_of_executable(int file, size_t size, std::string_view added);

// Returns whether `symbol` is the function with which a program tells OpenMP or OpenACC which GPU
// to use.
bool sets_offload_device(std::string_view symbol);

// Returns whether the program is linked statically. It then has no dynamic loader, and so cannot
// load the shim.
bool is_static_executable(int file, size_t size);

} // namespace gpubind
