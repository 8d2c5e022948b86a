// Finds the program in a command line whose first word is a wrapper or a shell.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// Returns the position of the first word that is neither an option nor an option's value. An option
// is assumed to take the next word as its value, unless it is listed in `switches` or has its value
// attached, as in `--signal=9`.
size_t skip_options(Words words, std::string_view switches);

// Returns the command without the wrappers in front of it. A wrapper is a known program that just
// runs the rest of its line: for `timeout 60 nice -n 5 mpirun ./a.out`, this returns
// `mpirun ./a.out`. A user's script never counts as such a wrapper.
Words behind_wrappers(Words command);

// What the arguments of a shell such as bash tell it to do.
struct ShellCall {
  const char* operand = nullptr; // the script to run, or null if there is none
  bool is_text = false;          // -c was given, so `operand` is the script's text and not its path
  bool interactive = false;      // -i was given
};

ShellCall read_shell_call(Words arguments);

} // namespace gpubind
