// Keeps a process on the GPUs that --gpus or a lease has given to its job. The visible list, such
// as CUDA_VISIBLE_DEVICES, normally does that. But a program can rewrite the list, and EGL and
// Vulkan do not read it.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Returns false if the job has asked for particular GPUs, and the GPU at this PCI address is not
// one of them.
bool is_requested(const Record& record, std::string_view pci);

// Call this before the process opens the GPU. It ends the process with status 125 if the GPU is
// outside the request, or if the job's lease has ended and another job has leased the GPU. If the
// lease has ended and the GPU has no new lease, it prints a warning.
void check_request(const Record& record, std::string_view pci);

// Warns a process that has opened a GPU with no lease, although its job asked for --gpus free. That
// happens after `gpubind --gpus free -- sbatch job.sh`: the lease is left to the job's ranks, and a
// program that the batch script starts directly is not a rank. The process may go on, because the
// scheduler has granted it the GPU.
void warn_of_missing_lease(const Record& record, std::string_view pci);

} // namespace gpubind
