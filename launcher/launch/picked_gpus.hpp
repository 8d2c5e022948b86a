// `--gpus` is settled once on each node, and all that runs beneath stays on those GPUs.
#pragma once

#include "launch/invocation.hpp"

namespace gpubind {

// As `UndoRecord::gpus` lists them.
std::string name_gpus(const std::vector<GrantedGpu>& gpus);

// The fingerprint of the value of --gpus; 0 if it is not given.
uint64_t gpus_option_fingerprint(const Invocation& call);

// Whether --gpus was given for this very command, and has not only been inherited from the gpubind
// that applied it.
bool is_new_request(const Invocation& call);

// Cuts the job down to the GPUs that an ancestor settled on, if one did. Where this process
// inherits the same --gpus, `request` then names just those.
void keep_picked_gpus(Job& job, Request& request, const Invocation& call, const Machine& machine);

} // namespace gpubind
