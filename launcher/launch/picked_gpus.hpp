// Makes sure that --gpus picks the job's GPUs only once on each node, and that all the job's later
// processes stay on them.
//
// The option's numbers count within the visible list, so it cannot simply be applied again. In
// `gpubind --gpus 2,3 -- mpirun ./a.out`, the ranks inherit the option, but from a parent that sees
// only two GPUs. So the first gpubind notes in GPUBIND_JOB which GPUs it has picked.
#pragma once

#include "launch/invocation.hpp"

namespace gpubind {

// Returns the list that names these GPUs in `UndoRecord::gpus`.
std::string name_gpus(const std::vector<GrantedGpu>& gpus);

// Returns a hash of the value of --gpus, or 0 if the option is not given.
uint64_t gpus_option_fingerprint(const Invocation& call);

// Returns whether --gpus was given for this very command, either as a flag or with a new value. The
// result is false if the process has only inherited the option from the gpubind that applied it.
bool is_new_request(const Invocation& call);

// If an earlier gpubind has picked the job's GPUs, this limits `job` to those. Unless the process
// asks for a lease or has a new value of --gpus, `request.gpus` is rewritten to name all of them.
void keep_picked_gpus(Job& job, Request& request, const Invocation& call, const Machine& machine);

} // namespace gpubind
