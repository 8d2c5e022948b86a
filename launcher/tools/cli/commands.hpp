// The subcommands. Each returns the exit status, or throws an Error.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

int plan_command(Invocation& call);
int dry_run_command(Invocation& call);
int status_command(Invocation& call);
int fix_command(Invocation& call);
int report_command(Invocation& call);
int compare_command(Invocation& call);
int doctor_command(Invocation& call);
int selftest_command(Invocation& call);
int bandwidth_command(Invocation& call);

// `gpubind-tools --helper NAME ARGUMENT...`, where `words` begin with the name.
int helper_main(std::span<char* const> words);

// `gpubind --ask library ...`, where `words` follow the name of the question.
int answer_library(std::span<char* const> words);

} // namespace gpubind
