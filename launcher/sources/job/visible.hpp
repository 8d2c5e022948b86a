// The GPUs that the device cgroup, the visible lists and PBS_GPUFILE leave to a job.
#pragma once

#include "core/job.hpp"
#include "core/policy.hpp"

namespace gpubind {

// `size` is the number of ranks, or 0.
GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Policy& policy, int size, Remarks& remarks);

} // namespace gpubind
