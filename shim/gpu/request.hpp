// Keeps a process on the GPUs that --gpus or a lease has given to its job. The visible list does
// that too, but a program can rewrite it, and EGL and Vulkan do not read it.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// False if the job has asked for other GPUs than the one at this PCI address.
bool is_requested(const Record& record, std::string_view pci);

// Before the process opens the GPU. It ends the process with status 125 if the GPU may be another
// job's, and warns if the job's lease has ended but nobody else has taken the GPU.
void check_request(const Record& record, std::string_view pci);

// For a process that a scheduler has started in a job with --gpus free, but not as a rank, as in a
// batch script. The scheduler has granted it its GPUs, so it may go on.
void warn_of_missing_lease(const Record& record, std::string_view pci);

} // namespace gpubind
