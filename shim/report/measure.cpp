#include "report/measure.hpp"

#include "common/move.hpp"
#include "follow/memory.hpp"
#include "gpu/usage.hpp"
#include "process/pages.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

__attribute__((noinline)) void add_near(CpuSet& near, const Record& record, std::string_view pci) {
  if (const auto domain = CpuSet::parse(find_gpu(record.near, pci).value_or(GpuEntry{}).cpus))
    near |= *domain;
}

// Returns whether it uses a GPU of its own.
bool measure_gpus(Measurement& found, const Record& record, std::string_view gpus) {
  const std::string_view own = record.mode == RunMode::observe ? record.due : record.gpus;
  bool uses_own = false;
  for (std::string_view rest = gpus; !rest.empty();)
    uses_own = has_field(own, take_field(rest, ',')) || uses_own;
  bool only_others = true;
  while (!gpus.empty()) {
    const std::string_view pci = take_field(gpus, ',');
    const bool is_others = has_field(record.taken, pci) && !has_field(own, pci);
    only_others = only_others && is_others;
    found.stray = found.stray || (uses_own && is_others && record.mode != RunMode::observe);
    if (!uses_own || !is_others)
      add_near(found.near, record, pci);
  }
  found.piled = only_others && !own.empty() && has_used_only_device_0();
  return uses_own;
}

// OpenMP pins the main thread to one core, so that thread's mask alone is no boundary.
__attribute__((noinline)) void measure_threads(Measurement& found, const CpuSet& home) {
  for_each_thread(0, [&](pid_t thread, const CpuSet& cpus) {
    found.cpus |= cpus;
    found.times.add(read_cpu_times(0, thread));
    const auto is_outside = [&](int cpu) { return !home.has(cpu) && !found.main_cpus.has(cpu); };
    found.escaped_threads += !home.empty() && std::ranges::any_of(cpus, is_outside) ? 1 : 0;
  });
}

__attribute__((noinline)) void read_main_cpus(CpuSet& cpus) {
  cpus = get_affinity(getpid());
}

} // namespace

Periods read_periods(const Record& record, std::span<char> buffer) {
  Periods periods;
  if (record.quota.empty())
    return periods;
  Writer(buffer) << record.quota << "/cpu.stat";
  for (std::string_view text = read_kernel_file(buffer.data(), buffer); !text.empty();) {
    std::string_view value = take_field(text, '\n');
    const std::string_view name = take_field(value, ' ');
    if (name == "nr_periods" || name == "nr_throttled")
      (name == "nr_periods" ? periods.all : periods.throttled) =
          parse_number<int64_t>(value).value_or(0);
  }
  return periods;
}

void measure(Measurement& found, const Record& record, std::string_view gpus, bool with_threads) {
  const bool is_planned =
      measure_gpus(found, record, gpus) && record.mode != RunMode::observe && record.rank >= 0;
  read_main_cpus(found.main_cpus);
  found.cpus |= found.main_cpus;
  if (with_threads)
    measure_threads(found, is_planned ? record.cpus : found.near);
  // A plan may give a rank another NUMA node of its GPU's socket, or far cores on top of near ones.
  if (is_planned && record.near_enough)
    found.near |= record.cpus;
  found.far_cpus = are_far_cpus(found.main_cpus, found.near);
}

void measure_pages(Measurement& found) {
  const Pages<char> text(size_t{64} << 20);
  if (!text)
    return;
  NodeSet near;
  NodeSet far;
  sort_nodes(found.near.empty() ? found.cpus : found.near, near, far, text.items());
  int64_t local = 0;
  int64_t all = 0;
  for (std::string_view maps = read_kernel_file("/proc/self/numa_maps", text.items());
       !maps.empty();)
    for_each_node(take_field(maps, '\n'), [&](int node, uint64_t kibibytes) {
      local += near.has(node) ? static_cast<int64_t>(kibibytes) : 0;
      all += near.has(node) || far.has(node) ? static_cast<int64_t>(kibibytes) : 0;
    });
  found.local_pages = share_of(local, all);
  found.far_memory = is_far_memory(local, all);
}

} // namespace gpubind
