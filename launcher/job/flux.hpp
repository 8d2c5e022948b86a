// The adapter for Flux. Its variables tell neither how many tasks a node has, nor whether a list
// of GPUs is the node's or one task's, so Flux itself is asked where that matters.
#pragma once

#include "job/adapter.hpp"

namespace gpubind {

// What one node has of a Flux job.
struct FluxShare {
  int node = 0; // among the job's
  int tasks = 0;
};

// From the output of `flux job taskmap --to=raw`: the tasks of each node, as in `0-1;2`.
std::optional<FluxShare> parse_task_map(std::string_view text, int task);

// The GPUs of the job's `node`-th node, from the job's resources as RFC 20 writes them.
std::optional<std::vector<int>> parse_node_gpus(std::string_view resources, int node);

// Nothing if Flux does not answer.
std::optional<FluxShare> ask_flux_for_share(const Environment& environment);

void read_flux_job(Job& job, const Evidence& evidence);

} // namespace gpubind
