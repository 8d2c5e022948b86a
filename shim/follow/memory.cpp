#include "follow/memory.hpp"

#include "common/kernel.hpp"
#include "process/pages.hpp"
#include "process/state.hpp"

#include <ctime>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace gpubind {
namespace {

// The kernel moves a gigabyte or two in a second, and the program waits meanwhile.
constexpr size_t most_bytes = size_t{4} << 30;
constexpr time_t most_seconds = 5;

constexpr size_t batch = 8192;

// Too large for the stack of some threads.
struct Workspace {
  std::array<char, size_t{8} << 20>
      text; // enough for the most mappings that Linux allows by default
  std::array<unsigned char, batch> resident;
  std::array<void*, batch> addresses;
  std::array<int, batch> nodes;
  std::array<int, batch> results;
  NodeSet near;
  NodeSet far;
};

std::string_view read_file(const char* path, std::span<char> buffer) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  size_t size = 0;
  for (ssize_t count = 0; (count = read(file, buffer.data() + size, buffer.size() - size)) > 0;)
    size += count;
  close(file);
  return trim({buffer.data(), size});
}

time_t now() {
  timespec clock{};
  clock_gettime(CLOCK_MONOTONIC, &clock);
  return clock.tv_sec;
}

class Mover {
public:
  explicit Mover(Workspace& space) : space_(space) {}

  // A node with no CPUs is a GPU's memory or a slow tier, where pages lie on purpose.
  __attribute__((noinline)) bool sort_nodes(const CpuSet& cpus) {
    const NodeSet allowed = get_allowed_nodes().value_or(NodeSet{});
    for (const int node : allowed) {
      std::array<char, 64> path{};
      Writer(path) << "/sys/devices/system/node/node" << node << "/cpulist";
      const auto own = CpuSet::parse(read_file(path.data(), space_.text));
      if (own && !own->empty())
        (std::ranges::any_of(*own, [&](int cpu) { return cpus.has(cpu); }) ? space_.near
                                                                           : space_.far)
            .add(node);
    }
    return !space_.near.empty() && !space_.far.empty();
  }

  [[nodiscard]] size_t private_bytes() const {
    std::string_view sizes = read_file("/proc/self/statm", space_.text);
    take_field(sizes, ' ');
    const size_t resident = parse_number<size_t>(take_field(sizes, ' ')).value_or(0);
    const size_t shared = parse_number<size_t>(take_field(sizes, ' ')).value_or(0);
    return (resident - std::min(resident, shared)) * page_size_;
  }

  // Returns the bytes moved.
  size_t move_all() {
    for (std::string_view maps = read_file("/proc/self/maps", space_.text); !maps.empty();) {
      std::string_view line = take_field(maps, '\n');
      const auto start = parse_number<uintptr_t>(take_field(line, '-'), 16);
      const auto end = parse_number<uintptr_t>(take_field(line, ' '), 16);
      const std::string_view access = take_field(line, ' ');
      if (!start || !end || !access.starts_with("rw") || !access.ends_with('p') ||
          has_policy(*start))
        continue;
      for (uintptr_t at = *start; at < *end; at += batch * page_size_)
        if (now() > deadline_ || !move(at, std::min(batch, (*end - at) / page_size_)))
          return moved_ * page_size_;
    }
    return moved_ * page_size_;
  }

private:
  static bool has_policy(uintptr_t address) {
    int mode = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0, address, MPOL_F_ADDR);
    return mode != MPOL_DEFAULT;
  }

  // With no nodes, the kernel only tells where each page is.
  bool call_kernel(size_t count, const int* nodes) {
    return syscall(SYS_move_pages, 0, count, space_.addresses.data(), nodes, space_.results.data(),
                   MPOL_MF_MOVE) >= 0;
  }

  // False if the kernel refuses, or the node is full.
  bool move(uintptr_t start, size_t pages) {
    // Allocators reserve far more than they touch, and this is the quick way over the gaps.
    if (syscall(SYS_mincore, start, pages * page_size_, space_.resident.data()) != 0)
      return true;
    size_t present = 0;
    for (size_t page = 0; page < pages; ++page)
      if ((space_.resident[page] & 1) != 0) // NOLINTNEXTLINE(performance-no-int-to-ptr)
        space_.addresses[present++] = reinterpret_cast<void*>(start + page * page_size_);
    if (present > 0 && !call_kernel(present, nullptr))
      return false;
    size_t far = 0;
    for (size_t i = 0; i < present; ++i)
      if (space_.far.has(space_.results[i]))
        space_.addresses[far++] = space_.addresses[i];
    if (far == 0)
      return true;
    const int node = *std::next(space_.near.begin(), batches_++ % space_.near.count());
    std::fill_n(space_.nodes.begin(), far, node);
    const bool allowed = call_kernel(far, space_.nodes.data());
    moved_ += std::count(space_.results.begin(), space_.results.begin() + far, node);
    return allowed;
  }

  Workspace& space_;
  size_t page_size_ = getauxval(AT_PAGESZ);
  time_t deadline_ = now() + most_seconds;
  int batches_ = 0;
  size_t moved_ = 0;
};

} // namespace

void move_pages_next_to(const CpuSet& cpus) {
  const Pages<Workspace> space(1);
  if (!space)
    return;
  Mover mover(space.items()[0]);
  if (!mover.sort_nodes(cpus))
    return;
  if (mover.private_bytes() > most_bytes)
    explain("this process has too much memory to move at once; `gpubind fix` can move it");
  else
    explain("moved ", mover.move_all() >> 20, " MiB to NUMA node ", space.items()[0].near);
}

} // namespace gpubind
