// Handles a wrapper script that sets the visible list after gpubind has bound the rank, for example
// with `export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID`.
#pragma once

#include "planner/job.hpp"
#include "planner/policy.hpp"

namespace gpubind {

// Updates `job`, which describes the rank as its launcher started it, with the list that the
// wrapper has put into `environment`. `same_in_all` says that the wrapper is known to give every
// rank this same list.
void apply_wrappers_list(Job& job, const Machine& machine, const Environment& environment,
                         const Policy& policy, bool same_in_all);

} // namespace gpubind
