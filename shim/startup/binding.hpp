// Binds a process that is about to start its program, as the gpubind command says.
#pragma once

#include "common/programs.hpp"
#include "common/rank.hpp"

namespace gpubind {

// Whether the shim is here only by the site's choice, and the job's user has not asked for gpubind.
bool is_unasked(Variables variables);

// Whether one of the loaded libraries tells OpenMP or OpenACC which GPU to use. Such a rank must
// see all the GPUs. If it saw only its own, it would silently compute on the host.
bool has_library_that_picks_gpu();

// Asks the command for a plan, applies it, and executes the process again. `rank` is empty for a
// process that has inherited a plan which may not fit it. If there is no plan to be had, a rank
// gets a warning and runs unbound.
void bind_and_restart(const Rank& rank, Words command, const char* const* environment);

} // namespace gpubind
