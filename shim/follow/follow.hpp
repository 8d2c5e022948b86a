// Moves a running process, with its memory, next to the GPUs that it really opens.
//
// The planner has already chosen the CPUs for each GPU, and the record holds its choices in the
// table `moves`. The shim only looks them up. docs/placement.md gives the rules, under "Moving a
// running process" and "When a rank uses another GPU than planned".
#pragma once

#include "common/programs.hpp"
#include "common/record.hpp"

namespace gpubind {

// Remembers the process id, and whether the command is Python or a worker. Call it at start-up,
// since the program may later overwrite its arguments.
void note_start(Words command);

// Returns whether this process is a worker: one that a running program has started to work on a GPU
// of that program's choice, as `multiprocessing`, Ray and Lightning do.
bool is_worker(const Record& record);

// Call this when the process has opened the GPU at the PCI address `pci`. It moves the process if
// the rules say so. `visible` lists the PCI addresses of all the GPUs that the process sees,
// separated by commas.
void follow_gpu(const Record& record, std::string_view pci, std::string_view visible);

// Resets the lock and the list of opened GPUs in the child of a fork.
void forget_gpus_after_fork();

} // namespace gpubind
