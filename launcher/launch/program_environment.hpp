// What a program inherits: its variables, the record for its shim, and the record by which
// whatever starts beneath it can undo the binding.
#pragma once

#include "launch/decision.hpp"
#include "options/request.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// Turns flags into variables, for the ranks that the program starts.
void export_flags(Environment& environment, const std::vector<Setting>& settings);

// The job's environment with this process's row of the plan written in.
Environment bound_environment(const Invocation& call, const Target& target,
                              const Decision& decision);

// For a command that is left as it was given, and only passes the options on to its ranks.
Environment forwarding_environment(const Invocation& call, Facts facts);

// The ranks that the variables show, as `Record::seen` lists them.
std::string seen_ranks(const Environment& environment);

void set_record(Environment& environment, const Record& record);
void set_undo_record(Environment& environment, const UndoRecord& record);

} // namespace gpubind
