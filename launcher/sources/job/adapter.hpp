// One adapter for each job launcher fills in the job's table of tasks. Each finds the job with
// this process's own CPUs and GPUs in it, and leaves unknown what it cannot know.
#pragma once

#include "core/job.hpp"
#include "core/policy.hpp"
#include "sources/job/lineage.hpp"

namespace gpubind {

// What an adapter may go by.
struct Evidence {
  const Machine& machine;
  const Policy& policy;
  const Rank& rank;
  Lineage& lineage;
  // The CPUs that an ancestor was given, with any binding of gpubind's own taken off.
  std::function<CpuSet(const Ancestor&)> cpus_of;
};

// The variables in which the vendor's runtime reads a list of GPUs.
std::vector<std::string_view> list_variables(const Vendor& vendor);

// Records that the task keeps its CPUs, and why.
void keep_cpus(Job& job, std::string_view why);

// Records that the task's list of GPUs is its own. `all` are those of the node's tasks, if known.
void keep_gpus(Job& job, const GpuList& all);

} // namespace gpubind
