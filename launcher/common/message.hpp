// Messages for people: one line and one write each, so that the ranks' lines never mix.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

constexpr int exit_failure = 125; // as env(1): ours, not the program's

// One write. A pipe with no reader, or a file past `ulimit -f`, raises no signal in the program.
void write_quietly(int file, std::string_view line);

// Writes `gpubind[host:rank]: text` to stderr; a negative rank is left out.
void write_message(int rank, std::string_view level, std::string_view text);

} // namespace gpubind
