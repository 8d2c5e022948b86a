#include "tools/inspect/pages.hpp"

#include "common/move.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <memory>
#include <numa.h>

namespace gpubind {
namespace {

// Returns the end address of each mapping, by its start address. numa_maps has only the starts.
std::map<uintptr_t, uintptr_t> read_ends(pid_t pid) {
  const std::string maps = read_attribute(process_path(pid, "maps"), 64 * mebibyte);
  std::map<uintptr_t, uintptr_t> ends;
  for (std::string_view line : split(maps, '\n')) {
    const auto start = parse_number<uintptr_t>(take_field(line, '-'), 16);
    ends[start.value_or(0)] = parse_number<uintptr_t>(take_field(line, ' '), 16).value_or(0);
  }
  return ends;
}

void check_page_move(int error, const NodeSet& to) {
  if (error == ENOMEM)
    fail("NUMA node ", to, " is full; free some of its memory");
  if (error != 0)
    fail(std::strerror(error), error == EPERM ? "; run this as root, outside any container"
                                              : "; check that it still runs");
}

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
    const auto mover = std::make_unique<PageMover>();
    mover->call = numa_move_pages;
    mover->process = pid;
    mover->flags = MPOL_MF_MOVE_ALL;
    mover->from = from;
    mover->to = to;
    std::map<uintptr_t, uintptr_t> ends = read_ends(pid);
    for (const Region& region : regions) {
      // Allocators reserve far more address space than they use. So we stop searching a region as
      // soon as we have met as many far bytes as numa_maps has counted in it.
      const uint64_t enough = done.bytes + done.stuck_bytes + bytes_on(region, from);
      const uintptr_t end = ends[region.start];
      for (uintptr_t at = region.start; at < end && done.bytes + done.stuck_bytes < enough;) {
        // A huge page moves as a whole, so a batch must not end in the middle of one. Batches end
        // at multiples of 32 MiB, which is also as many small pages as the mover can hold.
        size_t count = 0;
        do
          mover->addresses[count++] = std::exchange(at, at + region.page_size);
        while (at < end && at % (32 * mebibyte) != 0);
        const Moved moved = mover->move(count);
        check_page_move(moved.error, to);
        done.bytes += moved.count * region.page_size;
        done.stuck_bytes += moved.stuck * region.page_size;
        progress(done.bytes + done.stuck_bytes);
      }
    }
  } catch (const Error& error) {
    done.problem = error.what();
  }
  return done;
}

} // namespace gpubind
