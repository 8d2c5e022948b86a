// The near CPUs of a GPU: the job's CPUs that a process on that GPU may share with its neighbours.
//
// They are the CPUs next to the GPU, together with the CPUs of its socket that are next to no GPU.
// The CPUs of a socket that has no GPU are near to every GPU. So the near CPUs of all the GPUs
// cover every CPU of the job.
#pragma once

#include "planner/job.hpp"

#include <map>

namespace gpubind {

class NearCpus {
public:
  // Shares `pool` out among `gpus`. If that would leave some GPUs with less than an even share, as
  // when a scheduler has granted most CPUs on one socket, every GPU gets the whole pool.
  NearCpus(const Machine& machine, const GpuList& gpus, const CpuSet& pool);

  // The whole pool for a GPU that was not among those given, and for an empty list.
  [[nodiscard]] CpuSet of(const GpuList& gpus) const;

private:
  CpuSet pool_;
  std::map<const Gpu*, CpuSet> near_;
};

// The CPUs next to the GPU, and those of its socket that are next to none of the node's GPUs.
// Reports take a process on these to be well placed.
CpuSet cpus_around(const Machine& machine, const Gpu& gpu);

// Processes that have the same CPUs.
struct Sharers {
  CpuSet cpus;
  std::vector<size_t> members; // positions in the list of masks
};

std::vector<Sharers> group_by_mask(const std::vector<CpuSet>& masks);

// Whether no CPU belongs to two of the groups.
bool are_disjoint(const std::vector<Sharers>& groups);

// For one process on each mask, the number of CPUs that it can count on if all are busy, rounded
// down. That is an even share of the most crowded group of CPUs in which its mask lies.
std::vector<int> cpus_each(const std::vector<CpuSet>& masks);

} // namespace gpubind
