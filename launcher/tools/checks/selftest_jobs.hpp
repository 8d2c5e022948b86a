// Starts the selftest's small jobs. They go through the `gpubind` command or the preloaded shim, as
// a user's jobs do. But they get none of the user's options, and they are not part of the job in
// which the selftest itself may be running.
#pragma once

#include "tools/checks/run_probe.hpp"

namespace gpubind::checks {

// Returns the flags that make a process rank `number` of a job with `size` ranks.
Strings rank_flags(size_t number, size_t size);

// Returns the size of a job that has a rank for each GPU. It is at least two, so that even a node
// with one GPU has a rank other than rank 0.
size_t test_job_size(const Node& node);

// Returns the flags for the last rank of that job, followed by `more`. The last rank's GPU is not
// the node's first, so a program that takes device 0 is not on the right GPU by luck.
Strings last_rank_flags(const Node& node, const Strings& more = {});

// These three functions run the probe, and return one answer for each step. If the probe fails,
// they throw an Error that names the step.

// Runs the probe behind `gpubind FLAGS --`.
Strings probe_with_gpubind(const Node& node, const Strings& flags, const Strings& steps);

// Runs the probe with neither the command nor the shim.
Strings probe_without_gpubind(const Node& node, const Strings& steps);

// Runs the probe as the rank of the last GPU, with the shim in LD_PRELOAD but with no command in
// front.
Strings probe_with_preload(const Node& node, const Strings& steps);

// Runs any command behind `gpubind FLAGS --`. It may take all the time that the selftest has left.
Output run_with_gpubind(const Node& node, const Strings& flags, const Strings& command);

} // namespace gpubind::checks
