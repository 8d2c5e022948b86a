// The system calls that bind. They are made directly, since loading libnuma costs about as much
// as a whole launch. Those that return an int return 0 or an errno.
#pragma once

#include "common/index_set.hpp"
#include "common/modes.hpp"

#include <string_view>
#include <sys/types.h>

namespace gpubind {

// Thread 0 is the calling thread. The set is empty if the thread is gone.
CpuSet get_affinity(pid_t thread = 0);
int set_affinity(const CpuSet& cpus, pid_t thread = 0);

struct MemoryPolicy {
  MemoryMode mode = MemoryMode::none;
  NodeSet nodes;
};

// The calling thread's policy; `none` if it is the default or cannot be read.
MemoryPolicy get_memory_policy();
int set_memory_policy(MemoryMode mode, const NodeSet& nodes);
int clear_memory_policy();

// The nodes that the cpuset allows, or nothing where the kernel will not tell.
std::optional<NodeSet> get_allowed_nodes();

// `root` is put in front of /sys. An IOMMU whose mode the kernel does not tell counts as one.
bool has_translating_iommu(std::string_view root, std::string_view pci);

} // namespace gpubind
