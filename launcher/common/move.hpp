// Moves the threads and pages of a running process: the shim's own, or another for `gpubind fix`.
#pragma once

#include "common/kernel.hpp"

#include <cerrno>
#include <dirent.h>
#include <linux/mempolicy.h>
#include <utility>

namespace gpubind {

// Calls `visit(id, cpus)` for each living thread. Process 0 is this one.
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
  size_t count = 0;
  size_t stuck = 0; // pages that the kernel would not move
  int error = 0;
};

// Gives `to` to every thread for which `moves(cpus)` holds. A thread that starts meanwhile has the
// old mask, so the list is read until it holds no more such.
template <class Moves>
Moved move_threads(pid_t process, const CpuSet& to, Moves moves) {
  constexpr int max_passes = 8;
  Moved moved;
  for (int pass = 0; pass < max_passes; ++pass) {
    const size_t before = moved.count;
    for_each_thread(process, [&](pid_t thread, const CpuSet& cpus) {
      const int error = cpus != to && moves(cpus) ? set_affinity(to, thread) : ESRCH;
      moved.count += error == 0 && get_affinity(thread) != cpus ? 1 : 0;
      moved.error = error != 0 && error != ESRCH ? error : moved.error;
    });
    if (moved.count == before)
      break;
  }
  return moved;
}

// Moves pages in batches, each to the next of the nodes `to`. Too large for a thread's stack.
struct PageMover {
  static constexpr size_t batch = 8192;
  using Call = int(int, unsigned long, void**, const int*, int*, int); // as move_pages(2)

  Call* call = nullptr;
  pid_t process = 0;
  int flags = MPOL_MF_MOVE;
  NodeSet from;
  NodeSet to;
  std::array<uintptr_t, batch> addresses; // for the caller to fill

  // Moves those of the first `count` addresses whose pages lie on the nodes `from`.
  Moved move(size_t count) {
    Moved moved;
    const size_t far = keep_far(count, moved);
    if (far == 0)
      return moved;
    std::fill_n(nodes_.begin(), far, *std::next(to.begin(), batches_++ % to.count()));
    moved.error = ask(far, nodes_.data());
    // Only a privileged caller may move the pages that a process shares with its forks.
    if (moved.error == EPERM && std::exchange(flags, MPOL_MF_MOVE) != MPOL_MF_MOVE)
      moved.error = ask(far, nodes_.data());
    if (moved.error == 0) {
      moved.stuck = keep_far(far, moved);
      moved.count = far - moved.stuck;
    }
    return moved;
  }

private:
  // With no nodes, the kernel only tells where each page is.
  int ask(size_t count, const int* nodes) {
    const bool failed =
        count > 0 && call(process, count, reinterpret_cast<void**>(addresses.data()), nodes,
                          results_.data(), flags * (nodes != nullptr)) < 0;
    // To an older kernel, ENOENT means that no page needed moving.
    return failed && errno != ENOENT ? errno : 0;
  }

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
