// The adapter for Flux. Flux's variables do not say how many tasks this node has, or whether the
// visible list holds the GPUs of one task or of all the node's tasks. Where we need to know, we run
// the `flux` command and ask.
#pragma once

#include "job/adapter.hpp"

namespace gpubind {

// The part of a Flux job that runs on one node.
struct FluxShare {
  int node = 0; // the node's position among the job's nodes
  int tasks = 0;
};

// Finds the node on which the task with the global rank `task` runs. `text` is the output of
// `flux job taskmap --to=raw`, which lists the tasks of each node: `0-1;2` means that tasks 0 and 1
// are on the first node, and task 2 is on the second.
std::optional<FluxShare> parse_task_map(std::string_view text, int task);

// Returns the indexes of the GPUs that the job has on its `node`-th node. `resources` is the job's
// resource set "R", in the JSON format of Flux's RFC 20.
std::optional<std::vector<int>> parse_node_gpus(std::string_view resources, int node);

// Asks Flux which node this task is on, and how many tasks that node has. Returns nothing if Flux
// does not answer.
std::optional<FluxShare> ask_flux_for_share(const Environment& environment);

void read_flux_job(Job& job, const Evidence& evidence);

} // namespace gpubind
