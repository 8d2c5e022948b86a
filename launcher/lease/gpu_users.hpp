// Which processes do a job's work on a GPU, as opposed to drawing a desktop.
#pragma once

#include "machine/nvml.hpp"

namespace gpubind {

// Those that compute or render, less display servers and desktop programs.
GpuUsers job_users(const Machine& machine, std::chrono::seconds limit = nvml_time_limit);

// The tags of the lease that the process was started under; nothing if there is none, or if its
// variables cannot be read. Earlier versions of gpubind leave the tag empty.
std::optional<std::string> lease_tag_of(pid_t pid);

// Whether the process has a GPU's compute node open. This needs no NVML.
bool has_gpu_open(pid_t pid);

} // namespace gpubind
