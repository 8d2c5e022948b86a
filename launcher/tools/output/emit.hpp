// A plan in the terms of other tools, for places where gpubind cannot be installed.
#pragma once

#include "planner/plan.hpp"

namespace gpubind {

std::string emit_srun_flags(const Plan& plan);

// Open MPI numbers the cores that its cpuset leaves, which are those in `cpuset`.
std::string emit_rankfile(const Machine& machine, const Plan& plan, const CpuSet& cpuset,
                          std::string_view host);

// A script that binds the calling rank, and then runs its arguments if it has any.
std::string emit_script(const Plan& plan);

// `text` as one word of a shell line, whatever it holds.
std::string shell_word(std::string_view text);

// The same, but control characters are spelt out, as in $'\x1b[1m', so that a terminal shows them.
std::string terminal_word(std::string_view text);

} // namespace gpubind
