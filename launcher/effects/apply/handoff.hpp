// What a bound process inherits: its variables, and the record for its shim and its descendants.
#pragma once

#include "base/record.hpp"
#include "core/plan/plan.hpp"
#include "sources/request/options.hpp"

namespace gpubind {

// The record of an ancestor that was bound. The result points into `environment`.
std::optional<Record> read_outer_record(const Environment& environment);

// Removes what was set for the outer rank alone, so that an inner rank starts afresh.
void drop_defaults(Environment& environment, const Record& outer);

// Turns flags into variables, for the ranks that the program starts.
void export_flags(Environment& environment, const std::vector<Setting>& settings);

// The job's environment with this process's row of the plan, and its record, written in.
Environment bound_environment(const Machine& machine, const Job& job, const Request& request,
                              const std::vector<Setting>& settings, const Plan& plan);

} // namespace gpubind
