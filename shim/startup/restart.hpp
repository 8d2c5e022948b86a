// Starts this process again, under the same process id, with other variables. A setenv before
// libc has started would be lost, so this is the only way to change them.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// The arguments that start this process again from `executed_path`; empty if none would.
Words restart_arguments(Words command);

// `changes` are as common/record.hpp describes them. Returns only on failure, or if the next start
// would find a new rank with no record for it, since it would then start again for ever.
void restart(Words arguments, const char* const* environment, std::string_view changes);

// Starts a container runtime again without the shim. The shim's file is missing in most
// containers, and the loader would then print an error in every process.
void leave_preload(Words command, const char* const* environment);

// Starts `srun --multi-prog` again with the variable that tells its tasks so.
void mark_multi_prog_step(Words command, const char* const* environment);

// Starts the program again with `picks_device_variable` set, if one of its libraries tells OpenMP
// or OpenACC which GPU to use. With only its own GPU visible, such a rank would compute on the
// host.
void mark_offloading_libraries(Words command, const char* const* environment);

} // namespace gpubind
