// Finds wrappers that hand out GPUs themselves, as many sites' scripts do with
// `export CUDA_VISIBLE_DEVICES=$rank`. Like a program that counts devices, such a wrapper must see
// the job's list: it may pick from it, and a value of ours could not be told from its own.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// Whether shell text assigns to a variable that lists GPUs.
bool assigns_gpu_list(std::string_view text);

// The same for the first 16 KiB of a script. `any_text`: it needs no `#!` line.
bool script_assigns_gpu_list(const char* path, bool any_text);

// Whether the command is `env` or a shell, and its words or its script do so.
bool writes_gpu_list(Words command);

} // namespace gpubind
