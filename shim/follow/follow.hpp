// Moves a running process, with its memory, next to the GPUs that it really uses.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// The program is about to start CUDA or HIP. If it has made itself a rank by then, as Lightning's
// first process does, it is bound as that rank. Threads that race there each call this.
void before_gpu_runtime();

// Whether the process has made itself a rank, and that rank has other GPUs than this.
bool strays_as_late_rank(std::string_view pci);

// Which of its planned CPUs a rank keeps. `far`: those that are not next to its own GPU, which a
// rank that comes to that GPU does not take over.
enum class Kept { none, far, all };

// Adds the CPUs next to the GPU to those followed. A process with no rank stays within the mask
// that it had; a rank that ended up on another GPU, within its job's pool.
void follow_gpu(const Record& record, std::string_view pci, Kept kept = Kept::none);

// A rank that followed another GPU now uses its own, and goes back to its place.
void stop_following(const Record& record);

// The children of a process that has followed start again from its original mask, since they may
// use other GPUs or none. Those of a worker of Ray or `mp.spawn` are its loaders, and stay with it
// until they open a GPU themselves. These two see to that for a new program and for a fork.
void leave_parents_domain(Variables variables, std::span<const char* const> command);
void leave_domain_after_fork();

} // namespace gpubind
