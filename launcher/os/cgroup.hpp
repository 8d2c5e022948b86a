// What cgroups of either version allow a process.
#pragma once

#include "common/index_set.hpp"

#include <string>
#include <sys/types.h>

namespace gpubind {

// The tightest quota on this process's cgroup and those above it, in CPUs, rounded down but at
// least 1; 0 if there is none. `root` is put in front of every path.
int read_cpu_quota(const std::string& root);

// The directory of the cgroup that has that quota; empty if there is none.
std::string find_throttled_group(const std::string& root);

// The CPUs of another process's cpuset; nothing if it has none.
std::optional<CpuSet> read_cpuset(pid_t pid);

} // namespace gpubind
