// The commands. Each returns the exit status, or throws an Error.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Returns only for --dry-run.
int run_command(Invocation& call);

// For the shim: runs a program that an earlier plan did not foresee. Its operands are the path, and
// the arguments from the 0th.
int resume_command(Arguments arguments);

// For the shim: prints the variables that `run` would set for the process that called it.
int record_command(Arguments arguments);

// For the library; see common/library_protocol.hpp.
int answer_library(std::span<char* const> argv);

int plan_command(Invocation& call);
int status_command(Invocation& call);
int fix_command(Invocation& call);
int doctor_command(Invocation& call);
int selftest_command(Invocation& call);
int bandwidth_command(Invocation& call);
int report_command(Invocation& call);
int compare_command(std::span<char* const> argv);

// Prints a plan for --dry-run, as text or JSON.
void print_own_placement(const Invocation& call, Plan plan);

// Whether the user named GPUs or CPUs, so that the job must stop if it cannot have them.
bool must_be_met(const Invocation& call);

} // namespace gpubind
