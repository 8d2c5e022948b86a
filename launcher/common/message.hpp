// Prints messages for the user. Each message is one line and is sent with a single write, so the
// messages of different ranks never get mixed up.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

// The exit status when gpubind itself fails, rather than the user's program. env(1) uses the same.
constexpr int exit_failure = 125;

// Writes `line` with a single call, and ignores errors. Writing to a pipe that has no reader, or
// past the limit of `ulimit -f`, normally raises a signal that would kill the user's program. This
// function keeps that signal from being delivered.
void write_quietly(int file, std::string_view line);

// Writes `gpubind[host:rank]: level: text` to stderr. A negative rank and an empty level are left
// out.
void write_message(int rank, std::string_view level, std::string_view text);

} // namespace gpubind
