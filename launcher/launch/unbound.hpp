// A launch under GPUBIND_DISABLE=all, which `gpubind compare` sets for the runs without binding.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Executes the command without binding it. Only --gpus still applies, so that the job stays off
// other people's GPUs.
[[noreturn]] void execute_unbound(Invocation& call, const std::string& path);

} // namespace gpubind
