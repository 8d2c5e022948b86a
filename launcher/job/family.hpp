// What the processes around this one tell about it: whether it is a worker of a running program.
#pragma once

#include "common/programs.hpp"
#include "job/ancestors.hpp"

namespace gpubind {

// Whether `rank` comes from a Python script that starts copies of itself with LOCAL_RANK set, as
// Lightning does. `command` may be such a copy, or any other child of that script.
bool belongs_to_copying_script(const Rank& rank, Words command, Ancestors& ancestors);

// Whether an ancestor that has the variable `name` set to `value` has loaded a GPU's driver.
bool has_ancestor_on_gpu(Ancestors& ancestors, std::string_view name, std::string_view value);

} // namespace gpubind
