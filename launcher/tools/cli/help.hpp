// The text of `--help`.
#pragma once

#include "options/request.hpp"

namespace gpubind {

// For a subcommand, or else for gpubind as a whole.
std::string help_text(Command topic);

} // namespace gpubind
