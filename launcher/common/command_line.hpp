// Finds the program in a command line whose first word is a wrapper or a shell.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// The position of the first word that is neither an option nor an option's value. An option takes
// the next word unless it has its value attached or is among `switches`.
size_t skip_options(Words words, std::string_view switches);

// What is left of `timeout 60 nice -n 5 mpirun ./a.out` without the wrappers in front, which only
// run the rest of their line. Scripts are never taken for such wrappers.
Words behind_wrappers(Words command);

// What a shell's arguments ask of it.
struct ShellCall {
  const char* operand = nullptr; // its script
  bool is_text = false;          // -c: the operand is the script's text, and not its path
  bool interactive = false;      // -i
};

ShellCall read_shell_call(Words arguments);

} // namespace gpubind
