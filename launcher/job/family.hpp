// Looks at a process's ancestors and siblings to tell whether it is a worker, that is, a process
// that a running program has started to work on a GPU.
#pragma once

#include "common/programs.hpp"
#include "job/ancestors.hpp"

namespace gpubind {

// Returns whether `rank` comes from a Python script that starts copies of itself with LOCAL_RANK
// set, as Lightning does. `command` is this process's command. The process may be one of the
// copies, or any other child of that script.
bool belongs_to_copying_script(const Rank& rank, Words command, Ancestors& ancestors);

// Returns the ancestors that have inherited the same binding as this process, the nearest first.
// They are recognised by having `undo_text` as their GPUBIND_JOB. The list ends before the first
// ancestor that does not.
std::vector<Process> ancestors_in_binding(Ancestors& ancestors, std::string_view undo_text);

// Returns whether the process has loaded CUDA's driver library, HIP or Level Zero.
bool has_loaded_gpu_driver(const Process& process);

} // namespace gpubind
