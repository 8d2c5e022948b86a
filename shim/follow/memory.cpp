#include "follow/memory.hpp"

#include "common/move.hpp"
#include "process/pages.hpp"
#include "process/state.hpp"

#include <new>
#include <sys/auxv.h>
#include <sys/syscall.h>

namespace gpubind {
namespace {

// The kernel moves one or two gigabytes a second, and the program has to wait for it. So the pages
// stay where they are if there are more than 4 GiB, and a move is cut short after five seconds.
constexpr size_t max_bytes_to_move = size_t{4} << 30;
constexpr int64_t max_time_to_move = 5 * second;

// The buffers for a move, which are too large for a thread's stack.
struct Workspace {
  PageMover mover;
  std::array<unsigned char, PageMover::batch> resident;
  // Holds /proc/self/maps, even with as many mappings as Linux allows by default.
  std::array<char, size_t{8} << 20> text;
};

int call_move_pages(int process, unsigned long count, void** pages, const int* nodes, int* results,
                    int flags) {
  return static_cast<int>(syscall(SYS_move_pages, process, count, pages, nodes, results, flags));
}

// Returns the number of resident pages minus the shared ones, which are the second and third fields
// of /proc/self/statm.
size_t private_pages(Workspace& space) {
  std::string_view sizes = read_kernel_file("/proc/self/statm", space.text);
  take_field(sizes, ' ');
  const size_t resident = parse_number<size_t>(take_field(sizes, ' ')).value_or(0);
  return resident - std::min(resident, parse_number<size_t>(take_field(sizes, ' ')).value_or(0));
}

// Returns whether the mapping at `address` has a memory policy of its own, as mbind sets.
bool has_policy(uintptr_t address) {
  int mode = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &mode, nullptr, 0, address, MPOL_F_ADDR);
  return mode != MPOL_DEFAULT;
}

// Moves the resident pages of one range of addresses. Allocators reserve far more address space
// than they touch, and mincore is the fastest way to skip the untouched parts.
Moved move_resident(Workspace& space, uintptr_t start, size_t pages, size_t page_size) {
  size_t present = 0;
  if (syscall(SYS_mincore, start, pages * page_size, space.resident.data()) == 0)
    for (size_t page = 0; page < pages; ++page)
      if ((space.resident[page] & 1) != 0)
        space.mover.addresses[present++] = start + page * page_size;
  return space.mover.move(present);
}

// Moves the pages of all private, writable mappings, until an error or the time limit stops it.
// Returns the number of pages that it has moved.
size_t move_all(Workspace& space, size_t page_size) {
  const int64_t deadline = now() + max_time_to_move;
  size_t count = 0;
  for (std::string_view maps = read_kernel_file("/proc/self/maps", space.text); !maps.empty();) {
    std::string_view line = take_field(maps, '\n');
    const auto start = parse_number<uintptr_t>(take_field(line, '-'), 16);
    const auto end = parse_number<uintptr_t>(take_field(line, ' '), 16);
    const std::string_view access = take_field(line, ' ');
    if (!start || !end || !access.starts_with("rw") || !access.ends_with('p') || has_policy(*start))
      continue;
    for (uintptr_t at = *start; at < *end; at += PageMover::batch * page_size) {
      const Moved moved =
          move_resident(space, at, std::min(PageMover::batch, (*end - at) / page_size), page_size);
      count += moved.count;
      if (moved.error != 0 || now() > deadline)
        return count;
    }
  }
  return count;
}

} // namespace

__attribute__((noinline)) void sort_nodes(const CpuSet& cpus, NodeSet& near, NodeSet& far,
                                          std::span<char> buffer) {
  const NodeSet allowed = get_allowed_nodes().value_or(NodeSet{});
  for (const int node : allowed) {
    std::array<char, 64> path{};
    Writer(path) << "/sys/devices/system/node/node" << node << "/cpulist";
    if (const auto own = CpuSet::parse(read_kernel_file(path.data(), buffer)); own && !own->empty())
      (own->meets(cpus) ? near : far).add(node);
  }
}

void prefer_nodes_of(const CpuSet& cpus) {
  const Pages<char> text(size_t{64} * 1024);
  NodeSet near;
  NodeSet far;
  sort_nodes(cpus, near, far, text.items());
  set_memory_policy(MemoryMode::prefer, near);
}

void drop_preference(const Record& record) {
  if (const MemoryPolicy policy = get_memory_policy(); record.memory == MemoryMode::prefer &&
                                                       policy.mode == record.memory &&
                                                       policy.nodes == record.nodes)
    clear_memory_policy();
}

void drop_preference_if_pinned_elsewhere(const Record& record) {
  if (record.moves_memory && !get_affinity().within(record.cpus))
    drop_preference(record);
}

void move_pages_next_to(const CpuSet& cpus) {
  const Pages<Workspace> pages(1);
  if (!pages)
    return;
  Workspace& space = *new (pages.items().data()) Workspace;
  space.mover.call = call_move_pages;
  sort_nodes(cpus, space.mover.to, space.mover.from, space.text);
  if (space.mover.to.empty() || space.mover.from.empty())
    return;
  const size_t page_size = getauxval(AT_PAGESZ);
  if (private_pages(space) * page_size > max_bytes_to_move)
    explain("this process has too much memory to move at once; `gpubind fix` can move it");
  else
    explain("moved ", move_all(space, page_size) * page_size >> 20, " MiB to NUMA node ",
            space.mover.to);
}

} // namespace gpubind
