// Divides a pool of cores among ranks, so that each gets the cores nearest to its GPUs. cores.cpp
// describes the steps.
#pragma once

#include "planner/job.hpp"
#include "planner/machine.hpp"

#include <map>

namespace gpubind {

// The cores that one rank gets.
struct CoreShare {
  CpuSet cpus;
  std::vector<size_t> cores; // positions in `CoreDemand::cores`
  // Some of the cores were taken from the slice of another job's GPU.
  bool borrowed = false;
  // The cores were handed out as whole NUMA domains, which need not be those of the rank's GPU.
  bool spread = false;
};

// What there is to divide, and among whom.
struct CoreDemand {
  // The pool of cores, in topology order.
  std::vector<Core> cores;
  // The GPUs of each rank. A rank that uses no GPU has an empty list.
  std::vector<std::vector<const Gpu*>> ranks;
  // The GPUs that belong to the job, but that no rank uses.
  std::vector<const Gpu*> spare = {};
  // The GPUs that other jobs may be using. Their slices are left alone.
  std::vector<const Gpu*> other_jobs_gpus = {};
  // The CPUs of each socket whose GPUs all belong to the job. The job may take every core there.
  std::vector<CpuSet> sockets = {};
  // Hand out every core of the pool, even one that is next to none of the GPUs.
  bool hand_out_all = false;
  // The exact number of cores for each rank. With 0, the ranks get as many as there are.
  size_t per_rank = 0;
  // The slices that have been worked out in advance for some GPUs, and that are used as they are.
  std::map<const Gpu*, CoreShare> slices = {};
};

struct CoreDivision {
  std::vector<CoreShare> shares; // one for each entry of `CoreDemand::ranks`
  // The number of ranks on each core. It is more than 1 only if there were too few cores.
  std::vector<size_t> users;
  // The number of cores that were open to the job, but that no rank got.
  size_t idle = 0;
};

// `demand.cores` must not be empty, and must hold enough cores to give every rank `per_rank`.
CoreDivision divide_cores(const Machine& machine, const CoreDemand& demand);

// A list of cores, as positions in a pool. The two functions below cut such a list into even parts,
// and are defined in slices.cpp.
using CoreList = std::vector<size_t>;

// Cuts `cores` into `count` parts. The parts differ in size by one core at most, and their numbers
// of fast cores also differ by one at most. Within each part, the fast cores come first. If it is
// possible to cut such parts so that none spans two sockets or NUMA domains, that is done.
std::vector<CoreList> split_cores(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count);

// Divides the cores of one socket among its GPUs along the borders of NUMA domains, and returns a
// slice for each GPU. Either every GPU gets the same number of whole domains, or every domain is
// split among the same number of GPUs.
//
// For example, a socket of a DGX A100 has four domains and four GPUs, but two GPUs are next to
// domain 1, two are next to domain 3, and none is next to domain 0 or 2. Each GPU gets one domain.
//
// Returns an empty list if the domains do not divide evenly. It also does so if every domain has a
// GPU next to it, since the ordinary slices then leave no domain idle.
std::vector<CoreList> deal_domains(const Machine& machine, const std::vector<Core>& pool,
                                   const CoreList& socket, const GpuList& gpus);

} // namespace gpubind
