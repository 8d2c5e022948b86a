// The program that is about to be started.
#pragma once

#include "common/programs.hpp"
#include "planner/environment.hpp"

namespace gpubind {

bool is_executable(const std::string& path);

// Searches PATH as execvp does. Empty if there is no such file.
std::string search_program(std::string_view name, const Environment& environment);

// The same, but fails with status 127 or 126, as a shell would.
std::string find_program(std::string_view name, const Environment& environment);

struct Program {
  Facts facts;                       // its own, and those foreseen for what it will start
  Words target = {};                 // its command without wrappers such as `timeout`
  Facts target_facts;                // by that name alone
  bool is_script = false;            // the target is a file that some interpreter reads
  bool interactive = false;          // the target is a shell that reads from a person
  std::string unbound_launcher = {}; // one that its script starts after it has dropped the shim
};

// `path` is that of `command[0]`, and `added` extends the table of programs. The shim corrects a
// plan when a program starts that was not foreseen. Where it will be missing, every word is looked
// into, and so are the scripts that the words name.
Program read_program(Words command, const std::string& path, const Environment& environment,
                     std::string_view added, bool has_shim);

} // namespace gpubind
