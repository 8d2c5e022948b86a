// Reads the kernel's statistics on a process: how long its threads wait for a CPU, and on which
// NUMA nodes its pages lie. Both `gpubind status` and the shim use this, so it allocates nothing.
#pragma once

#include "common/kernel.hpp"

namespace gpubind {

// A fraction in thousandths, so 250 is a quarter. It is empty if the fraction is not known.
using Share = std::optional<int>;

constexpr Share share_of(int64_t part, int64_t whole) {
  if (whole <= 0)
    return std::nullopt;
  return static_cast<int>((2000 * static_cast<double>(part) / static_cast<double>(whole) + 1) / 2);
}

constexpr int as_percent(int thousandths) {
  return (thousandths + 5) / 10;
}

// The times of one thread, or the sum of several, in nanoseconds.
struct CpuTimes {
  int64_t running = 0;
  int64_t waiting = 0; // ready to run, but with no CPU to run on

  void add(const CpuTimes& more) {
    running += more.running;
    waiting += more.waiting;
  }
  [[nodiscard]] Share wait_share() const { return share_of(waiting, running + waiting); }
};

// Returns a thread's times since it started, or zeros if the kernel does not keep them. A `process`
// of 0 means the calling process.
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

// Calls `visit(node, kibibytes)` for each NUMA node in one line of /proc/PID/numa_maps. A line ends
// like `N0=12 N1=3 kernelpagesize_kB=4`, where the counts are pages.
//
// A mapped file is skipped, because its pages lie wherever some process first read them. Huge pages
// do count, although the kernel lists them as a file too.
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
