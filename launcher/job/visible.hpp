// Works out which GPUs a job may use. Three things can limit them: the device cgroup, a visible
// list such as CUDA_VISIBLE_DEVICES, and a scheduler's grant (see below).
#pragma once

#include "planner/job.hpp"
#include "planner/policy.hpp"

namespace gpubind {

// Returns the GPUs that the job may use, in the order in which the job counts them.
//
// `size` is the number of ranks if each rank will see only its own GPUs, and 0 otherwise. It
// matters on a node with GPUs of different models, which CUDA counts in an order that we cannot
// know. If such ranks use every GPU, we may switch CUDA to PCI order, because no program can notice
// that the numbers have changed.
GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Policy& policy, int size, Remarks& remarks);

// Parses the text of PBS_GPUFILE, whose lines read like `node7-gpu2`, and returns the indexes of
// the GPUs on `host`. `name` is the file's name, for error messages.
std::vector<int> parse_gpu_file(std::string_view text, std::string_view name,
                                std::string_view host);

// If PBS_GPUFILE is set, limits `allowance` to the GPUs that the file gives to this node.
void apply_pbs_gpu_file(GpuAllowance& allowance, const Environment& environment, Remarks& remarks);

// Some schedulers and container runtimes name a job's GPUs in a variable of their own, such as
// SGE_HGR_gpu, and do not hide the other GPUs. We call that a grant. In the functions below, `all`
// holds all the node's GPUs of the job's vendor.

// Returns whether the variables may hold a grant. This can be called before the hardware is known.
bool has_unenforced_grant(const Environment& environment);

// Returns whether there is a grant, and it names fewer GPUs than the process can use.
bool grant_leaves_some_out(const Environment& environment, const Vendor& vendor,
                           const GpuList& all);

// Limits `allowance` to the granted GPUs. Does nothing if the job has a visible list. Fails if a
// scheduler's grant cannot be applied, for example because it names a GPU that is not here.
void apply_granted_gpus(GpuAllowance& allowance, const GpuList& all, const Environment& environment,
                        Remarks& remarks);

} // namespace gpubind
