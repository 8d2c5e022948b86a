// The lease helper: a process that queues for a job's GPUs and holds them while the job lasts.
//
// There is one for each job on a node, and all the job's ranks get their answer from it. So Ctrl-Z
// cannot stop a job halfway through taking its GPUs, and a program that closes every descriptor
// keeps its lease.
#pragma once

#include "os/files.hpp"

namespace gpubind {

// Starts a helper that serves those who connect to `door`. The first must have said hello already.
void start_lease_helper(const Descriptor& door);

// Leaves the job's session, working directory and descriptors, and blocks all signals.
void leave_job(const std::vector<int>& keep);

// The helper's `main`. Its stdin is the door.
int run_lease_helper();

} // namespace gpubind
