// The system calls that read and set CPU affinity and memory policy, and a few other questions to
// the kernel. `gpubind` and the shim make these calls directly, since loading libnuma takes about
// as long as a whole launch. Only gpubind-tools links libnuma.
//
// The functions that change a setting return 0 on success, and otherwise an errno value.
#pragma once

#include "common/index_set.hpp"
#include "common/modes.hpp"

#include <string_view>
#include <sys/stat.h>
#include <sys/types.h>

namespace gpubind {

// A `thread` of 0 means the calling thread. `get_affinity` returns an empty set if the thread no
// longer exists.
CpuSet get_affinity(pid_t thread = 0);
int set_affinity(const CpuSet& cpus, pid_t thread = 0);

struct MemoryPolicy {
  MemoryMode mode = MemoryMode::none;
  NodeSet nodes;

  bool operator==(const MemoryPolicy&) const = default;
};

// Returns the calling thread's memory policy. The mode is `none` if the thread has the kernel's
// default policy, or if the policy cannot be read.
MemoryPolicy get_memory_policy();
int set_memory_policy(MemoryMode mode, const NodeSet& nodes);
int clear_memory_policy();

// Replaces the calling thread's policy. Unlike `set_memory_policy`, this also accepts the mode
// `none`, which restores the kernel's default policy.
inline void replace_memory_policy(const MemoryPolicy& policy) {
  clear_memory_policy();
  set_memory_policy(policy.mode, policy.nodes);
}

// Parses a text such as `prefer 0-1`, as the command's answers hold it.
inline MemoryPolicy parse_memory_policy(std::string_view text) {
  const MemoryMode mode = parse_mode<MemoryMode>(take_field(text, ' ')).value_or(MemoryMode::none);
  return {mode, NodeSet::parse(text).value_or(NodeSet{})};
}

// Returns the NUMA nodes whose memory the cpuset allows, or nothing if the kernel refuses the call.
std::optional<NodeSet> get_allowed_nodes();

// Reads as much of a file in /proc or /sys as fits into `buffer`, and returns it without white
// space around it. Returns an empty string if the file cannot be read.
std::string_view read_kernel_file(const char* path, std::span<char> buffer);

// Returns a hash of the kernel's boot id, which differs between machines and changes at each
// reboot. Returns 0 if /proc is not mounted.
uint64_t boot_fingerprint();

// Does what `stat` does, and returns false if that fails. We cannot call `stat` itself, because
// glibc exports it only from version 2.33 on.
bool read_status(const char* path, struct stat& status);

// Each returns a number that identifies this process's namespace of that kind, or 0 if it cannot be
// read.
uint64_t network_namespace();
uint64_t pid_namespace();

// Returns the time of the monotonic clock, in nanoseconds.
int64_t now();
constexpr int64_t millisecond = 1'000'000;
constexpr int64_t second = 1000 * millisecond;

// Whether the kernel makes this process the parent of any descendant that loses its own parent.
bool adopts_orphans();

// Copies a descriptor to one that stays open across exec, and returns that, or -1. The copy gets a
// high number, because shell scripts use the low ones for their own files, as in `exec 9>lock`.
int copy_for_program(int descriptor);

} // namespace gpubind
