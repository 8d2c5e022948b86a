// What the processes around this one tell about it: whether it is a worker of a running program.
#pragma once

#include "common/programs.hpp"
#include "job/ancestors.hpp"

namespace gpubind {

// Whether `rank` comes from a Python script that starts copies of itself with LOCAL_RANK set, as
// Lightning does. `command` may be such a copy, or any other child of that script.
bool belongs_to_copying_script(const Rank& rank, Words command, Ancestors& ancestors);

// The nearest ancestors that have inherited the same binding, whose record is `undo_text`.
std::vector<Process> ancestors_in_binding(Ancestors& ancestors, std::string_view undo_text);

bool has_loaded_gpu_driver(const Process& process);

} // namespace gpubind
