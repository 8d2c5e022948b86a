// The limit that a cgroup puts on CPU time, as containers have in place of a cpuset.
#pragma once

#include <string>

namespace gpubind {

// The tightest quota on this process's cgroup and those above it, in CPUs, rounded down but at
// least 1; 0 if there is none. `root` is put in front of every path.
int read_cpu_quota(const std::string& root);

} // namespace gpubind
