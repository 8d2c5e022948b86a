// The commands. Each returns the exit status, or throws an Error.
#pragma once

#include "commands/invocation.hpp"

namespace gpubind {

// Returns only for --dry-run.
int run_command(Invocation& call);

// For the shim: prints the variables that `run` would set for the process that called it.
int record_command(Invocation& call);

int plan_command(Invocation& call);
int status_command(Invocation& call);
int fix_command(Invocation& call);
int doctor_command(Invocation& call);
int selftest_command(Invocation& call);
int bandwidth_command(Invocation& call);

// Prints a plan as --json, --dry-run and -v ask.
void print_own_placement(const Invocation& call, Plan plan);

} // namespace gpubind
