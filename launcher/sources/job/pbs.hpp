// Torque and PBS list a job's GPUs in a file, and may leave every other GPU visible.
#pragma once

#include "core/job.hpp"

namespace gpubind {

// The GPU indexes that lines such as `node7-gpu2` give to `host`. Messages call the text `name`.
std::vector<int> parse_gpu_file(std::string_view text, std::string_view name,
                                std::string_view host);

void apply_pbs_gpu_file(GpuAllowance& allowance, const Environment& environment, Remarks& remarks);

} // namespace gpubind
