#include "common/kernel.hpp"

#include "common/chars.hpp"

#include <cerrno>
#include <ctime>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace gpubind {
namespace {

constexpr int preferred_many = 5; // MPOL_PREFERRED_MANY, new in Linux 5.15
constexpr int weighted_interleave = 6;

// The memory-policy calls read one bit fewer than their `maxnode` argument says, so we add one.
constexpr unsigned long max_node = NodeSet::capacity + 1;

int set_policy(int mode, const NodeSet& nodes) {
  return syscall(SYS_set_mempolicy, mode, nodes.words().data(), max_node) == 0 ? 0 : errno;
}

uint64_t inode_of(const char* path) {
  struct stat status {};
  return read_status(path, status) ? status.st_ino : 0;
}

} // namespace

CpuSet get_affinity(pid_t thread) {
  CpuSet cpus;
  syscall(SYS_sched_getaffinity, thread, cpus.words().size_bytes(), cpus.words().data());
  return cpus;
}

int set_affinity(const CpuSet& cpus, pid_t thread) {
  const auto mask = cpus.words();
  return syscall(SYS_sched_setaffinity, thread, mask.size_bytes(), mask.data()) == 0 ? 0 : errno;
}

MemoryPolicy get_memory_policy() {
  MemoryPolicy policy;
  int mode = MPOL_DEFAULT;
  if (syscall(SYS_get_mempolicy, &mode, policy.nodes.words().data(), max_node, nullptr, 0) != 0)
    return {};
  mode &= 0xff; // the higher bits are flags
  if (mode == MPOL_BIND)
    policy.mode = MemoryMode::bind;
  else if (mode == MPOL_INTERLEAVE || mode == weighted_interleave)
    policy.mode = MemoryMode::interleave;
  else if (mode != MPOL_DEFAULT)
    policy.mode = MemoryMode::prefer;
  return policy;
}

int set_memory_policy(MemoryMode mode, const NodeSet& nodes) {
  if (mode == MemoryMode::none || nodes.empty())
    return 0;
  if (mode != MemoryMode::prefer)
    return set_policy(mode == MemoryMode::bind ? MPOL_BIND : MPOL_INTERLEAVE, nodes);
  if (nodes.count() == 1)
    return set_policy(MPOL_PREFERRED, nodes);
  // A kernel before 5.15 can prefer only one node. The default policy is then closer to what we
  // want than picking one of the nodes, since it puts each page next to the CPU that first touches
  // it.
  const int error = set_policy(preferred_many, nodes);
  return error == EINVAL ? clear_memory_policy() : error;
}

int clear_memory_policy() {
  return set_policy(MPOL_DEFAULT, {});
}

std::optional<NodeSet> get_allowed_nodes() {
  NodeSet nodes;
  if (syscall(SYS_get_mempolicy, nullptr, nodes.words().data(), max_node, nullptr,
              MPOL_F_MEMS_ALLOWED) != 0)
    return std::nullopt;
  return nodes;
}

std::string_view read_kernel_file(const char* path, std::span<char> buffer) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return {};
  size_t size = 0;
  for (ssize_t count = 0; (count = read(file, buffer.data() + size, buffer.size() - size)) > 0;)
    size += count;
  close(file);
  return trim({buffer.data(), size});
}

uint64_t boot_fingerprint() {
  std::array<char, 64> buffer{};
  const std::string_view id = read_kernel_file("/proc/sys/kernel/random/boot_id", buffer);
  return id.empty() ? 0 : fingerprint(id);
}

bool read_status(const char* path, struct stat& status) {
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0;
}

uint64_t network_namespace() {
  return inode_of("/proc/self/ns/net");
}

uint64_t pid_namespace() {
  return inode_of("/proc/self/ns/pid");
}

int64_t now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * second + time.tv_nsec;
}

bool adopts_orphans() {
  int is_subreaper = 0;
  syscall(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper, 0, 0, 0);
  return getpid() == 1 || is_subreaper != 0;
}

int copy_for_program(int descriptor) {
  // The second number is for a process whose limit on open files is low.
  for (const int lowest : {700, 10})
    if (const long copy = syscall(SYS_fcntl, descriptor, F_DUPFD, lowest); copy >= 0)
      return static_cast<int>(copy);
  return -1;
}

} // namespace gpubind
