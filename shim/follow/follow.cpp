#include "follow/follow.hpp"

#include "base/kernel.hpp"
#include "process/lock.hpp"
#include "process/state.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace gpubind {
namespace {

// How a child learns that its mask is only borrowed. A variable would not do: setenv is unsafe
// beside threads, and Python starts children from a copy of the environment made long before. So
// the parent keeps a memfd at a fixed descriptor, and the child looks at it through /proc.
constexpr int marker_descriptor = 1021;
constexpr const char* marker_name = "gpubind-followed";
constexpr std::string_view marker_link = "/memfd:gpubind-followed";

struct Masks {
  CpuSet origin;
  CpuSet current; // empty: the process has not moved
};

constinit Mutex mutex;
constinit Masks masks;
constinit CpuSet followed;
constinit bool children_leave = false;

bool is_marker(const char* path) {
  std::array<char, marker_link.size()> target{};
  const ssize_t size = readlink(path, target.data(), target.size());
  return size > 0 && std::string_view(target.data(), size) == marker_link;
}

using MarkerPath = std::array<char, 48>;

MarkerPath marker_path(pid_t pid) {
  MarkerPath path{};
  Writer(path) << "/proc/" << pid << "/fd/" << marker_descriptor;
  return path;
}

void publish_marker() {
  if (!is_marker(marker_path(getpid()).data())) {
    const int created = memfd_create(marker_name, MFD_CLOEXEC);
    const int moved = fcntl(created, F_DUPFD_CLOEXEC, marker_descriptor);
    close(created);
    if (moved != marker_descriptor) { // the program has that descriptor, or may not have it
      close(moved);
      return;
    }
  }
  if (pwrite(marker_descriptor, &masks, sizeof masks, 0) < 0)
    explain("children will keep these CPUs");
}

// A thread with another mask was pinned by the program, and stays. Threads started meanwhile have
// the old mask, so the list is read until it holds no more such.
void move_threads(const CpuSet& from, const CpuSet& to) {
  constexpr int max_passes = 8;
  bool moved = from != to;
  for (int pass = 0; moved && pass < max_passes; ++pass) {
    moved = false;
    DIR* tasks = opendir("/proc/self/task");
    if (tasks == nullptr)
      return;
    while (const dirent* entry = readdir(tasks))
      if (const auto thread = parse_number(entry->d_name); thread && get_affinity(*thread) == from)
        moved = set_affinity(to, *thread) == 0 || moved;
    closedir(tasks);
  }
}

__attribute__((noinline)) void take_origin_from(const char* marker) {
  const int descriptor = open(marker, O_RDONLY | O_CLOEXEC);
  Masks parent;
  if (read(descriptor, &parent, sizeof parent) == sizeof parent &&
      get_affinity() == parent.current) {
    set_affinity(parent.origin);
    explain("the parent has followed its GPU; this process starts again on CPUs ", parent.origin);
  }
  close(descriptor);
}

} // namespace

void before_gpu_runtime() {}

void follow_gpu(const Record& record, std::string_view pci) {
  const std::optional<CpuSet> near = cpus_near(record, pci);
  const Lock lock(mutex);
  const bool first = masks.current.empty();
  const CpuSet from = first ? get_affinity(getpid()) : masks.current;
  if (first)
    masks.origin = record.rank >= 0 ? record.pool : from & record.pool;
  if (!near || !near->meets(masks.origin)) {
    explain("no CPU of this process is known to be next to GPU ", pci, ", so it stays");
    return;
  }
  followed |= *near & masks.origin;
  if (followed == from)
    return;
  masks.current = followed;
  children_leave = record.rank < 0;
  if (children_leave)
    publish_marker();
  else if (record.memory == MemoryMode::prefer)
    clear_memory_policy(); // it names the node of the GPU that was planned
  move_threads(from, followed);
  explain("following GPU ", pci, " to CPUs ", followed);
}

void leave_parents_domain() {
  if (const MarkerPath path = marker_path(getppid()); is_marker(path.data()))
    take_origin_from(path.data());
}

void leave_parents_domain(Variables /*variables*/, std::span<const char* const> /*command*/) {
  leave_parents_domain();
}

void leave_domain_after_fork() {
  mutex.reset_after_fork();
  if (!children_leave)
    return;
  if (get_affinity() == masks.current)
    set_affinity(masks.origin);
  if (is_marker(marker_path(getpid()).data()))
    close(marker_descriptor);
  masks = {};
  followed = {};
  children_leave = false;
}

} // namespace gpubind
