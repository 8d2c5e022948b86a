// The command line, split into a command, flags and operands.
#pragma once

#include "sources/request/options.hpp"

namespace gpubind {

struct Arguments {
  Command command = Command::run;
  std::vector<Setting> flags;
  std::vector<const char*> operands; // the program to start, or the PIDs of `status`
};

// Takes argv as main gets it.
Arguments parse_arguments(std::span<char* const> argv);

std::string help_text();

} // namespace gpubind
