// Moves a running process to the cores next to the GPUs that it really uses.
#pragma once

#include "base/record.hpp"

namespace gpubind {

// The program is about to start CUDA or HIP. Threads that race there each call this.
void before_gpu_runtime();

// Adds the GPU's domain to those followed. A process with no rank stays within the mask that it
// had; a rank that ended up on another GPU, within its job's pool.
void follow_gpu(const Record& record, std::string_view pci);

// The children of a process that has followed start again from its original mask: they may use
// other GPUs, or none. These two do that for a new program and for a fork.
void leave_parents_domain();
void leave_parents_domain(Variables variables, std::span<const char* const> command);
void leave_domain_after_fork();

} // namespace gpubind
