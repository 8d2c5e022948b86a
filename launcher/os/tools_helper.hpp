// Runs one of the helpers of gpubind-tools, which tools/cli/helpers.cpp lists.
//
// hwloc and the vendors' libraries are slow to load, start threads, and may hang or crash. In a
// helper they do all that out of the way of the program that gpubind is about to become.
#pragma once

#include "os/child.hpp"

namespace gpubind {

// The first argument of gpubind-tools that makes it a helper. The helper's name comes next.
constexpr std::string_view helper_flag = "--helper";

// Returns the command line that starts a helper. `words` are its name and its arguments.
std::vector<std::string> helper_command(const std::vector<std::string>& words);

// Runs a helper with this process's variables and stdin, and with the shim turned off. The helper
// prints a NUL before its answer, and whatever the loader has printed before that is dropped.
//
// A helper that fails exits with `exit_failure`, and its last line on stderr is the error. This
// function throws only if the helper cannot start at all, as when a library that it links is
// missing.
ChildResult run_helper(const std::vector<std::string>& words, std::chrono::milliseconds limit);

} // namespace gpubind
