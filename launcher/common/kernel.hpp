// The system calls that bind. They are made directly, since loading libnuma costs about as much
// as a whole launch. Those that return an int return 0 or an errno.
#pragma once

#include "common/index_set.hpp"
#include "common/modes.hpp"

#include <string_view>
#include <sys/stat.h>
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

// The trimmed start of a file in /proc or /sys; empty if it cannot be read.
std::string_view read_kernel_file(const char* path, std::span<char> buffer);

// Differs between machines, and after a reboot. 0 where /proc is not mounted.
uint64_t boot_fingerprint();

// As `stat`, which libc does not export before glibc 2.33. False if there is no such file.
bool read_status(const char* path, struct stat& status);

// Each tells this process's namespace from another; 0 if it cannot be read.
uint64_t network_namespace();
uint64_t pid_namespace();

// Monotonic time, in nanoseconds.
int64_t now();
constexpr int64_t millisecond = 1'000'000;
constexpr int64_t second = 1000 * millisecond;

} // namespace gpubind
