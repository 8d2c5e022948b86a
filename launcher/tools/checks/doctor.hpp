// Whether this node is fit to run a GPU job. Nothing on the node is changed.
#pragma once

#include "planner/job.hpp"

#include <chrono>

namespace gpubind {

enum class Health { ok, skip, warn, fail };

constexpr std::string_view words_of(Health /*unused*/) {
  return "ok|skip|warn|fail";
}

struct Check {
  std::string_view name;
  Health health;
  std::string detail; // for a warning or a failure, the cause and then the cure
};

// Checks that read files only. `root` is put in front of the paths of devices and drivers.
std::vector<Check> check_node(const Machine& machine, const Job& job, const std::string& root);

// Checks that call libcuda and NVML, each in a child under the time limit.
std::vector<Check> check_cuda(const Machine& machine, const Job& job, const std::string& root,
                              std::chrono::seconds limit);

// Checks the bytes of direct copies between GPUs, which an IOMMU or ACS can corrupt. Nothing if all
// are right.
std::optional<Check> check_peer_copies(std::chrono::seconds limit);

} // namespace gpubind
