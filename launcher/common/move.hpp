// Moves the threads and pages of a running process. The shim uses this on its own process, and
// `gpubind fix` uses it on others. In this file, a `process` of 0 means the calling process.
#pragma once

#include "common/kernel.hpp"

#include <cerrno>
#include <dirent.h>
#include <linux/mempolicy.h>
#include <utility>

namespace gpubind {

// Calls `visit(id, cpus)` with the id and the CPUs of each living thread of the process.
template <class Visit>
void for_each_thread(pid_t process, Visit visit) {
  std::array<char, 32> path{};
  if (process == 0)
    Writer(path) << "/proc/self/task";
  else
    Writer(path) << "/proc/" << process << "/task";
  DIR* tasks = opendir(path.data());
  if (tasks == nullptr)
    return;
  while (const dirent* entry = readdir(tasks))
    if (const auto id = parse_number(entry->d_name))
      if (const CpuSet cpus = get_affinity(*id); !cpus.empty())
        visit(*id, cpus);
  closedir(tasks);
}

struct Moved {
  size_t count = 0; // threads or pages that were moved
  size_t stuck = 0; // pages that the kernel would not move
  int error = 0;    // an errno value, or 0
};

// Sets the CPUs of every thread for which `moves(cpus)` is true to `to`.
//
// While we do that, a thread that has not been moved yet may start another, which inherits the old
// CPUs. So we go through the threads again until a pass finds nothing to move.
template <class Moves>
Moved move_threads(pid_t process, const CpuSet& to, Moves moves) {
  constexpr int max_passes = 8;
  Moved moved;
  for (int pass = 0; pass < max_passes; ++pass) {
    const size_t before = moved.count;
    for_each_thread(process, [&](pid_t thread, const CpuSet& cpus) {
      // ESRCH means that the thread has ended, which is no failure. A thread that is to stay is
      // treated in the same way.
      const int error = cpus != to && moves(cpus) ? set_affinity(to, thread) : ESRCH;
      moved.count += error == 0 && get_affinity(thread) != cpus ? 1 : 0;
      moved.error = error != 0 && error != ESRCH ? error : moved.error;
    });
    if (moved.count == before)
      break;
  }
  return moved;
}

// Moves pages from the NUMA nodes `from` to the nodes `to`, one batch at a time. Each batch goes to
// the next node of `to` in turn, which spreads the memory over them. This object is too large for
// a thread's stack.
struct PageMover {
  static constexpr size_t batch = 8192;
  using Call = int(int, unsigned long, void**, const int*, int*, int);

  // A function that does what move_pages(2) does. The tools give libnuma's. The shim may need no
  // library but libc, so it gives one of its own.
  Call* call = nullptr;
  pid_t process = 0;
  int flags = MPOL_MF_MOVE;
  NodeSet from;
  NodeSet to;
  std::array<uintptr_t, batch> addresses; // the caller fills this before each `move`

  // Looks at the pages at the first `count` addresses, and moves those that lie on the nodes
  // `from`.
  Moved move(size_t count) {
    Moved moved;
    const size_t far = keep_far(count, moved);
    if (far == 0)
      return moved;
    std::fill_n(nodes_.begin(), far, *std::next(to.begin(), batches_++ % to.count()));
    moved.error = ask(far, nodes_.data());
    // MPOL_MF_MOVE_ALL also moves the pages that a process shares with its forks, but it needs
    // privileges. If the kernel refuses it, we move only the private pages from here on.
    if (moved.error == EPERM && std::exchange(flags, MPOL_MF_MOVE) != MPOL_MF_MOVE)
      moved.error = ask(far, nodes_.data());
    if (moved.error == 0) {
      moved.stuck = keep_far(far, moved);
      moved.count = far - moved.stuck;
    }
    return moved;
  }

private:
  // Calls move_pages, and returns an errno value or 0. If `nodes` is null, the kernel moves
  // nothing, and only writes the node of each page into `results_`.
  int ask(size_t count, const int* nodes) {
    const bool failed =
        count > 0 && call(process, count, reinterpret_cast<void**>(addresses.data()), nodes,
                          results_.data(), flags * (nodes != nullptr)) < 0;
    // An older kernel fails with ENOENT if no page needed moving.
    return failed && errno != ENOENT ? errno : 0;
  }

  // Keeps only the addresses whose pages lie on the nodes `from`, and returns how many there are.
  size_t keep_far(size_t count, Moved& moved) {
    moved.error = ask(count, nullptr);
    size_t far = 0;
    for (size_t i = 0; moved.error == 0 && i < count; ++i)
      if (from.has(results_[i]))
        addresses[far++] = addresses[i];
    return far;
  }

  std::array<int, batch> nodes_;
  std::array<int, batch> results_;
  int batches_ = 0;
};

} // namespace gpubind
