// Measures what placement and peer access are worth on this node.
#pragma once

#include "planner/job.hpp"

#include <chrono>

namespace gpubind {

// Rows of cells, ready for a table.
using Measurements = std::vector<std::vector<std::string>>;

// For each GPU and each NUMA node of the job: GPU, node, near or far, GB/s to and from the GPU.
Measurements measure_host_copies(const Machine& machine, const Job& job,
                                 std::chrono::seconds limit);

// What is measured, and its value. Empty unless the first two GPUs can be peers.
Measurements measure_peer_access(std::chrono::seconds limit);

} // namespace gpubind
