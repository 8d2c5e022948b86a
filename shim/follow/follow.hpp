// Moves a running process, with its memory, next to the GPUs that it really uses.
//
// The planner has chosen the CPUs for each GPU, and the record holds them as a table. This file
// only looks them up.
#pragma once

#include "common/programs.hpp"
#include "common/record.hpp"

namespace gpubind {

// Notes what kind of process this is, since the program may write over its arguments.
void note_start(Words command);

// Whether a running program has started this process to work on a GPU of its choice, as
// `multiprocessing`, Ray and Lightning do.
bool is_worker(const Record& record);

// The process has opened the GPU at `pci`. `visible` are the PCI addresses of all that it sees.
void follow_gpu(const Record& record, std::string_view pci, std::string_view visible);

void forget_gpus_after_fork();

} // namespace gpubind
