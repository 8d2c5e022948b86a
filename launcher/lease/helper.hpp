// The lease helper: a background process that queues for a job's GPUs, and holds them while the job
// runs. Each job has one helper on each node, which answers all the job's ranks there.
//
// The ranks do not do this themselves, for two reasons. Ctrl-Z could stop a rank when it has taken
// only half of its GPUs. And a program that closes all its descriptors would lose its lease.
#pragma once

#include "os/files.hpp"

namespace gpubind {

// Starts a helper that serves the ranks that connect to `listener`. The caller must have connected
// and sent its request already, because a helper with no rank exits at once.
void start_lease_helper(const Descriptor& listener);

// Cuts the calling process off from the job: it leaves the job's session and working directory,
// blocks all signals, and closes the job's descriptors except those in `keep`.
void detach_from_job(const std::vector<int>& keep);

// The helper's `main`. Its standard input is the listener.
int run_lease_helper();

} // namespace gpubind
