// Starts this process again, under the same process id, with other variables. A setenv before
// libc has started would be lost, so this is the only way to change them.
#pragma once

#include "common/programs.hpp"
#include "common/protocol.hpp"

namespace gpubind {

// The arguments that start this process again from `executed_path`; empty if none would.
Words restart_arguments(Words command);

// Executes this process again with the `set`, `unset`, `argument` and `program` fields of an answer applied;
// see common/protocol.hpp. It returns if that fails. It also returns if the next start would find a
// rank that has no record, because the process would then start again for ever.
void restart(Words arguments, const char* const* environment, std::string_view fields);

// Returns the text with its NUL, which makes it a field for `restart`.
std::string_view as_field(const Writer& text);

// Starts a container runtime again without the shim. The shim's file is missing in most
// containers, and the loader would then print an error in every process.
void leave_preload(Words command, const char* const* environment);

// Starts `srun --multi-prog` again with the variable that tells its tasks so.
void mark_multi_prog_step(Words command, const char* const* environment);

} // namespace gpubind
