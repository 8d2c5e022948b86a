// The command line, split into a command, flags and operands.
#pragma once

#include "options/options.hpp"

namespace gpubind {

struct Arguments {
  Command command = Command::run;
  std::vector<Setting> flags;
  std::vector<const char*> operands; // the program to start, or the PIDs or files to look at
  Command topic = Command::run;      // of `Command::help`
};

// Takes argv as main gets it. `implied` is the command, unless the arguments name one.
Arguments parse_arguments(std::span<char* const> argv, Command implied = Command::run);

// The words of a text such as `--view all --nic` or `view=all,gpus=0,1,nic`, each as `name=value`
// or `name`. The words `on` and `off` are kept too.
std::vector<std::string> split_options(std::string_view text);

// Each word is `name=value` or `name`, with or without dashes in front.
Arguments parse_options(const std::vector<std::string>& words, Command command);

} // namespace gpubind
