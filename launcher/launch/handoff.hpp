// What a program inherits: its variables, the record for its shim, and the grant for whatever
// starts beneath it.
#pragma once

#include "launch/decision.hpp"
#include "options/request.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// Turns flags into variables, for the ranks that the program starts.
void export_flags(Environment& environment, const std::vector<Setting>& settings);

// The job's environment with this process's row of the plan written in.
Environment bound_environment(const Invocation& call, const Decision& decision);

// For a command that is left as it was given, and only passes the options on to its ranks.
Environment passing_environment(const Invocation& call, Facts facts);

// What the shim or a plugin must do to turn one environment into the other: see `stop_answer`.
std::string changes_between(const Environment& before, const Environment& after);

// Writes GPUBIND_STATE, the record that tells the shim what to do.
struct Inheritance {
  std::string defaults;        // see `Record::defaults`
  bool had_our_policy = false; // the process came with a memory policy that gpubind set
};

// `environment` is the program's, with the plan's variables written in.
std::string record_text(const Machine& machine, const Job& job, const Request& request,
                        const Plan& plan, const Environment& environment,
                        const Inheritance& inheritance);

} // namespace gpubind
