// Builds the environment with which a program starts. It holds the plan's variables, the options
// for any ranks that the program starts, and two records. GPUBIND_STATE tells the program's shim
// what to do, and GPUBIND_JOB lets a later gpubind undo the binding.
#pragma once

#include "launch/decision.hpp"
#include "options/request.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// Turns flags into variables, such as `--mode safe` into GPUBIND_MODE=safe. That is how the options
// reach the ranks that the program starts.
void export_flags(Environment& environment, const std::vector<Setting>& settings);

// Returns the environment for a process that has a plan.
Environment bound_environment(const Invocation& call, const Target& target,
                              const Decision& decision);

// Returns the environment for a command that has no plan, and only forwards the options to its
// ranks. It gets a new GPUBIND_JOB, but no new GPUBIND_STATE. `facts` are those of its program.
Environment forwarding_environment(const Invocation& call, Facts facts);

// Returns the ranks that the launchers' variables show, in the form of `Record::seen`.
std::string seen_ranks(const Environment& environment);

// These two write a record into its variable. They throw an Error if the record is too long.
void set_record(Environment& environment, const Record& record);
void set_undo_record(Environment& environment, const UndoRecord& record);

} // namespace gpubind
