// Which threads of a misplaced process may be moved, and moving them.
#pragma once

#include "inspect/survey.hpp"

namespace gpubind {

// The mask of the threads that the program has not pinned; nothing if it has pinned them all.
std::optional<CpuSet> floating_mask(const Machine& machine, const Observed& process);

// Gives `to` to every thread for which `moves` holds, and returns how many there were. Fails if
// the kernel refuses.
size_t move_threads(pid_t pid, const CpuSet& to, const std::function<bool(const Thread&)>& moves);

} // namespace gpubind
