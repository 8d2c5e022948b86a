// `gpubind -- command`: binds this process, and executes the command in its place.
#pragma once

#include "launch/invocation.hpp"

namespace gpubind {

[[noreturn]] void run_command(Invocation& call);

} // namespace gpubind
