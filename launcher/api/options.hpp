// Options as the library and the plugins are given them, which is not as a command line.
#pragma once

#include "sources/request/arguments.hpp"

namespace gpubind {

// The words of a text such as `--view all --nic` or `view=all,gpus=0,1,nic`, each as `name=value`
// or `name`. The words `on` and `off` are kept too.
std::vector<std::string> split_options(std::string_view text);

// Each word is `name=value` or `name`, with or without dashes in front.
Arguments parse_options(const std::vector<std::string>& words, Command command);

} // namespace gpubind
