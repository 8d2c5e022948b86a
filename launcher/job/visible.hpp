// The GPUs that the device cgroup, the visible lists and its scheduler's grant leave to a job.
#pragma once

#include "planner/job.hpp"
#include "planner/policy.hpp"

namespace gpubind {

// `size` is the number of ranks, or 0.
GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Policy& policy, int size, Remarks& remarks);

// The GPU indexes that lines such as `node7-gpu2` give to `host`. Messages call the text `name`.
std::vector<int> parse_gpu_file(std::string_view text, std::string_view name,
                                std::string_view host);

void apply_pbs_gpu_file(GpuAllowance& allowance, const Environment& environment, Remarks& remarks);

// For a job with no visible list, whose scheduler or container runtime names its GPUs in another
// variable and does not hide the rest.
void apply_granted_gpus(GpuAllowance& allowance, const Environment& environment, Remarks& remarks);

} // namespace gpubind
