#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// What `gpubind plan` shows: the real job inside one, and otherwise a job that is only thought of.
Decision decide_plan(const Invocation& call);

// Its first step, for a machine that is at hand: all but the lease and the plan.
Decision read_planned_job(const Invocation& call, const Machine& machine);

} // namespace gpubind
