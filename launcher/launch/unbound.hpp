// What is left of a launch under GPUBIND_DISABLE=all, as on the unbound side of a comparison.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Executes the command as it is. Only --gpus holds, so that the job stays off other people's GPUs.
[[noreturn]] void execute_unbound(Invocation& call, const std::string& path);

} // namespace gpubind
