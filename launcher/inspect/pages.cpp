#include "inspect/pages.hpp"

#include "os/files.hpp"
#include "os/library.hpp"
#include "os/process.hpp"

#include <cstring>
#include <linux/mempolicy.h>

namespace gpubind {
namespace {

// A multiple of a huge page, which moves as a whole. The process runs on between two batches.
constexpr uint64_t batch_bytes = 32 * mebibyte;

std::map<uintptr_t, uintptr_t> read_ends(pid_t pid) {
  const std::string maps = read_attribute(process_path(pid, "maps"), 64 * mebibyte);
  std::map<uintptr_t, uintptr_t> ends;
  for (std::string_view line : split(maps, '\n')) {
    const auto start = parse_number<uintptr_t>(take_field(line, '-'), 16);
    ends[start.value_or(0)] = parse_number<uintptr_t>(take_field(line, ' '), 16).value_or(0);
  }
  return ends;
}

class Mover {
public:
  explicit Mover(pid_t pid)
      : pid_(pid),
        call_(
            Library("libnuma.so.1", "install libnuma to move pages").get<Call>("numa_move_pages")) {
  }

  // Those of the addresses whose pages lie on `nodes`.
  std::vector<uintptr_t> lying_on(std::vector<uintptr_t> addresses, const NodeSet& nodes) {
    std::vector<int> found(addresses.size());
    check(call(addresses, nullptr, found, 0));
    size_t kept = 0;
    for (size_t i = 0; i < addresses.size(); ++i)
      if (nodes.has(found[i]))
        addresses[kept++] = addresses[i];
    addresses.resize(kept);
    return addresses;
  }

  void move(std::vector<uintptr_t>& addresses, int node) {
    const std::vector<int> nodes(addresses.size(), node);
    std::vector<int> results(addresses.size());
    // Only a privileged caller may move the pages that a process shares with its forks.
    int error = call(addresses, nodes.data(), results, flags_);
    if (error == EPERM && std::exchange(flags_, MPOL_MF_MOVE) != MPOL_MF_MOVE)
      error = call(addresses, nodes.data(), results, flags_);
    if (error == ENOMEM)
      fail("NUMA node ", node, " is full; free some of its memory");
    check(error);
  }

private:
  using Call = int(int, unsigned long, void**, const int*, int*, int);

  int call(std::vector<uintptr_t>& addresses, const int* nodes, std::vector<int>& results,
           int flags) const {
    const bool failed = !addresses.empty() &&
                        call_(pid_, addresses.size(), reinterpret_cast<void**>(addresses.data()),
                              nodes, results.data(), flags) < 0;
    // To an older kernel, ENOENT means that no page needed moving.
    return failed && errno != ENOENT ? errno : 0;
  }

  static void check(int error) {
    if (error != 0)
      fail(std::strerror(error), error == EPERM ? "; run this as root, outside any container"
                                                : "; check that it still runs");
  }

  pid_t pid_;
  Call* call_;
  int flags_ = MPOL_MF_MOVE_ALL;
};

} // namespace

uint64_t bytes_on(const Region& region, const NodeSet& nodes) {
  uint64_t bytes = 0;
  for (const auto& [node, kibibytes] : region.kibibytes_on_node)
    bytes += nodes.has(node) ? kibibytes * 1024 : 0;
  return bytes;
}

PagesMoved move_pages(pid_t pid, const std::vector<Region>& regions, const NodeSet& from,
                      const NodeSet& to, const std::function<void(uint64_t)>& progress) {
  PagesMoved done;
  try {
    Mover mover(pid);
    std::map<uintptr_t, uintptr_t> ends = read_ends(pid);
    int batches = 0;
    for (const Region& region : regions) {
      // Allocators reserve far more than they touch, so the search ends with the last far page.
      const uint64_t enough = done.bytes + done.stuck_bytes + bytes_on(region, from);
      const uintptr_t end = ends[region.start];
      for (uintptr_t at = region.start; at < end && done.bytes + done.stuck_bytes < enough;) {
        std::vector<uintptr_t> batch;
        do
          batch.push_back(std::exchange(at, at + region.page_size));
        while (at < end && at % batch_bytes != 0);
        std::vector<uintptr_t> far = mover.lying_on(std::move(batch), from);
        if (far.empty())
          continue;
        mover.move(far, *std::next(to.begin(), batches++ % to.count()));
        const size_t stuck = mover.lying_on(far, from).size();
        done.bytes += (far.size() - stuck) * region.page_size;
        done.stuck_bytes += stuck * region.page_size;
        progress(done.bytes + done.stuck_bytes);
      }
    }
  } catch (const Error& error) {
    done.problem = error.what();
  }
  return done;
}

} // namespace gpubind
