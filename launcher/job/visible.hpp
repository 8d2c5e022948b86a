// The GPUs that the device cgroup, the visible lists and PBS_GPUFILE leave to a job.
#pragma once

#include "job/job.hpp"
#include "request/request.hpp"

namespace gpubind {

// `size` is the number of ranks, or 0.
GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Request& request, int size, Remarks& remarks);

// Whether `name` is the GPU's UUID or the start of it, in any case, with or without `GPU-`.
bool names_by_uuid(std::string_view name, std::string_view uuid);

} // namespace gpubind
