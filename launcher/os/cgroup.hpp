// Reads the CPU limits that cgroups put on a process. Both cgroup v1 and v2 are supported.
#pragma once

#include "common/index_set.hpp"

#include <string>
#include <sys/types.h>

namespace gpubind {

// Returns how many CPUs' worth of time this process may use, by the tightest quota on its cgroup
// and on the cgroups above that. The number is rounded down, but is at least 1. Returns 0 if there
// is no quota. `root` is put in front of every path.
int read_cpu_quota(const std::string& root);

// Returns the directory of the cgroup that has the tightest quota, or an empty string if there is
// no quota.
std::string find_throttled_group(const std::string& root);

// Returns the CPUs in the cpuset of the process `pid`, or nothing if it has no cpuset.
std::optional<CpuSet> read_cpuset(pid_t pid);

} // namespace gpubind
