// The rules that `gpubind status` and the shim's log share, so that a finding means one thing.
#pragma once

#include "common/kernel.hpp"

namespace gpubind {

// A part of a whole, in thousandths. Nothing if there is no whole.
using Share = std::optional<int>;
constexpr Share share_of(int64_t part, int64_t whole) {
  if (whole <= 0)
    return std::nullopt;
  return static_cast<int>((2000 * static_cast<double>(part) / static_cast<double>(whole) + 1) / 2);
}

// In nanoseconds.
struct CpuTimes {
  int64_t running = 0;
  int64_t waiting = 0; // ready to run, with no CPU

  void add(const CpuTimes& more) {
    running += more.running;
    waiting += more.waiting;
  }
  [[nodiscard]] Share wait_share() const { return share_of(waiting, running + waiting); }
  [[nodiscard]] bool is_starved() const { return wait_share() >= 250 && waiting >= second / 10; }
};

// Since the thread started; zeros where the kernel does not tell. Process 0 is this one.
inline CpuTimes read_cpu_times(pid_t process, pid_t thread) {
  std::array<char, 64> path{};
  Writer name(path);
  (process == 0 ? name << "/proc/self" : name << "/proc/" << process)
      << "/task/" << thread << "/schedstat";
  std::array<char, 96> buffer{};
  std::string_view text = read_kernel_file(path.data(), buffer);
  const int64_t running = parse_number<int64_t>(take_field(text, ' ')).value_or(0);
  return {running, parse_number<int64_t>(take_field(text, ' ')).value_or(0)};
}

// An unbound process on two sockets is near with exactly half of its CPUs, and that is too few.
inline bool are_far_cpus(const CpuSet& cpus, const CpuSet& near) {
  const auto count = std::ranges::count_if(cpus, [&](int cpu) { return near.has(cpu); });
  return !near.empty() && 2 * count <= cpus.count();
}

constexpr bool is_far_memory(int64_t near_kibibytes, int64_t all_kibibytes) {
  constexpr int64_t least_to_matter = int64_t{16} * 1024;
  return all_kibibytes >= least_to_matter && 2 * near_kibibytes < all_kibibytes;
}

// Calls `visit(node, kibibytes)` for the pages of one line of /proc/PID/numa_maps. A file's pages
// are left out: they lie wherever they were first read.
template <class Visit>
void for_each_node(std::string_view line, Visit visit) {
  if (contains(line, " file=") && !contains(line, " huge "))
    return;
  std::string_view size = line;
  size.remove_prefix(line.rfind('=') + 1);
  const uint64_t page = parse_number<uint32_t>(size).value_or(4);
  while (!line.empty()) {
    std::string_view pages = take_field(line, ' ');
    std::string_view name = take_field(pages, '=');
    if (!name.starts_with('N'))
      continue;
    name.remove_prefix(1);
    if (const auto node = parse_number(name))
      visit(*node, page * parse_number<uint32_t>(pages).value_or(0));
  }
}

} // namespace gpubind
