// Finds the program that gpubind is about to start, and works out how it will use GPUs and threads.
#pragma once

#include "common/programs.hpp"
#include "planner/environment.hpp"

namespace gpubind {

bool is_executable(const std::string& path);

// Searches PATH as execvp does, and returns the program's path. If the only match is not
// executable, returns that file. Returns an empty string if there is no match at all.
std::string search_program(std::string_view name, const Environment& environment);

// Like `search_program`, but throws an error with the exit status that a shell would give: 127 if
// the program is not found, and 126 if it is not executable.
std::string find_program(std::string_view name, const Environment& environment);

struct Program {
  // The facts of the command itself, and those that we expect of the programs that it will start.
  Facts facts;
  // The command without the wrappers in front of it, such as `timeout 60`.
  Words target = {};
  // The facts that the table of programs gives for `target`, without a look into any file.
  Facts target_facts;
  bool is_script = false;   // the target is a file that an interpreter reads
  bool interactive = false; // the target is a shell that reads commands from a person
  // The name of a launcher that the command starts after it has removed the shim from LD_PRELOAD,
  // so that the launcher's ranks will not be bound. This is empty if there is no such launcher.
  std::string unbound_launcher = {};
};

// Examines `command`. `path` is the file of `command[0]`, and `added` holds the user's additions to
// the table of programs (see `facts_of_name`).
//
// If the command later starts a program that we did not expect, the shim normally has that program
// planned again. That cannot happen if `has_shim` is false, or if the command hides the shim, as a
// container does. In those cases we examine every word of the command, and the scripts that those
// words name.
Program read_program(Words command, const std::string& path, const Environment& environment,
                     std::string_view added, bool has_shim);

} // namespace gpubind
