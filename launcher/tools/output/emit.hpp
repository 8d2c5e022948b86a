// `gpubind plan --emit`: writes a plan as srun flags, as an Open MPI rankfile or as a shell script,
// for machines on which gpubind cannot be installed.
#pragma once

#include "planner/plan.hpp"

namespace gpubind {

std::string emit_srun_flags(const Plan& plan);

// A rankfile names cores by Open MPI's numbers, and Open MPI counts only the cores in its cpuset.
// So `cpuset` must be the one in which mpirun will run.
std::string emit_rankfile(const Machine& machine, const Plan& plan, const CpuSet& cpuset,
                          std::string_view host);

// Returns a script that binds the rank that runs it, and then executes its arguments if it has any.
std::string emit_script(const Plan& plan);

// Quotes `text` where necessary, so that a shell reads it as one word whatever it holds.
std::string shell_word(std::string_view text);

// Like `shell_word`, but spells out control characters, as in $'\x1b[1m'. A terminal then shows
// them and does not act on them.
std::string terminal_word(std::string_view text);

} // namespace gpubind
