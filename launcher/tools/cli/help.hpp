// The text of `--help`.
#pragma once

#include "options/request.hpp"

namespace gpubind {

// Returns the help for the subcommand `topic`. For any other Command it returns the main help.
std::string help_text(Command topic);

} // namespace gpubind
