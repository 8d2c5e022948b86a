// Starts this process again, under the same process id, with other variables. A setenv before
// libc has started would be lost, so this is the only way to change them.
#pragma once

#include "common/programs.hpp"
#include "common/protocol.hpp"

namespace gpubind {

// Returns the arguments with which to execute `executed_path` to start this same process again.
// Returns no words if that is not possible.
Words restart_arguments(Words command);

// Executes this process again, with the `set`, `unset`, `argument` and `program` fields of an
// answer applied (see common/protocol.hpp). It returns if the exec fails. It also returns, without
// an exec, if the new process would again look like an unbound rank, because it would then restart
// for ever.
void restart(Words arguments, const char* const* environment, std::string_view fields);

// Returns the text with its NUL, which makes it a field for `restart`.
std::string_view as_field(const Writer& text);

// Starts a container runtime again without the shim. The shim's file is missing in most
// containers, and the loader would then print an error in every process.
void leave_preload(Words command, const char* const* environment);

// Starts `srun --multi-prog` again with GPUBIND_MULTI_PROG set, which tells its tasks that they run
// different programs.
void mark_multi_prog_step(Words command, const char* const* environment);

} // namespace gpubind
