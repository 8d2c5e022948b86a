// The GPUs that the device cgroup, the visible lists and its scheduler's grant leave to a job.
#pragma once

#include "planner/job.hpp"
#include "planner/policy.hpp"

namespace gpubind {

// `size` is the number of ranks that are each to be shown only their own GPUs, or 0. If those use
// every GPU, unlike GPUs may be counted in PCI order, since no program sees the numbers change.
GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Policy& policy, int size, Remarks& remarks);

// The GPU indexes that lines such as `node7-gpu2` give to `host`. Messages call the text `name`.
std::vector<int> parse_gpu_file(std::string_view text, std::string_view name,
                                std::string_view host);

void apply_pbs_gpu_file(GpuAllowance& allowance, const Environment& environment, Remarks& remarks);

// Some schedulers and container runtimes name a job's GPUs in a variable of their own, and do not
// hide the rest. That is a grant. `all` are the node's GPUs of the job's vendor.

// Whether the variables may hold a grant. This needs no look at the hardware.
bool has_unenforced_grant(const Environment& environment);

bool grant_leaves_some_out(const Environment& environment, const Vendor& vendor,
                           const GpuList& all);

// Does nothing for a job with a visible list. Fails if a scheduler's grant cannot be made to hold.
void apply_granted_gpus(GpuAllowance& allowance, const GpuList& all, const Environment& environment,
                        Remarks& remarks);

} // namespace gpubind
