// The program that is about to be started.
#pragma once

#include "core/environment.hpp"

namespace gpubind {

struct ProgramFile {
  std::string path; // empty: there is none
  bool executable = false;
};

// Searches PATH as execvp does.
ProgramFile search_program(std::string_view name, const Environment& environment);

// The same, but fails with status 127 or 126, as a shell would.
std::string find_program(std::string_view name, const Environment& environment);

// Whether the command runs Python: directly, through a wrapper such as env, or by its `#!` line.
bool runs_python(std::span<const char* const> command, const std::string& path);

} // namespace gpubind
