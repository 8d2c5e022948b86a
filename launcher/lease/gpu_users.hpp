// Finds the processes that do a job's work on a GPU, and tells them from those that draw a desktop.
#pragma once

#include "machine/nvml.hpp"

namespace gpubind {

// Asks NVML which processes compute or render on each GPU. Display servers and desktop programs are
// left out, or the GPU that drives a workstation's screen would never count as idle.
GpuUsers job_users(const Machine& machine, std::chrono::seconds limit = nvml_time_limit);

// Returns the tags of the lease that the process was started under. The result is empty if there
// was no lease, or if the process's variables cannot be read.
std::string lease_tags_of(pid_t pid);

// Whether the process has opened a device file that is used for computing on a GPU, such as
// /dev/nvidia-uvm. This works without NVML.
bool has_gpu_open(pid_t pid);

} // namespace gpubind
