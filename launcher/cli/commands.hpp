// What `gpubind` does itself. Everything else is in tools/cli.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

[[noreturn]] void run_command(Invocation& call);
int resume_command(Arguments arguments);
int record_command(Arguments arguments);
bool must_be_met(const Invocation& call);

} // namespace gpubind
