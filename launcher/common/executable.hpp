// What a native program's file shows of the way in which it picks its GPU.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// The facts of the libraries that the program links, and of the functions that it imports. `file`
// is open for reading and has `size` bytes. `added` extends the table of programs.
Facts facts_of_executable(int file, size_t size, std::string_view added);

// Whether the symbol is the function by which OpenMP or OpenACC is told which GPU to use.
bool sets_offload_device(std::string_view symbol);

// Whether the program has no dynamic loader, and so cannot load the shim.
bool is_static_executable(int file, size_t size);

} // namespace gpubind
