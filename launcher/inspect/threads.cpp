#include "inspect/threads.hpp"

#include "common/kernel.hpp"
#include "os/process.hpp"

#include <cerrno>
#include <cstring>
#include <set>

namespace gpubind {
namespace {

bool is_one_core(const Machine& machine, const CpuSet& cpus) {
  return std::ranges::any_of(machine.cores, [&](const Core& core) {
    return std::ranges::all_of(cpus,
                               [&](int cpu) { return std::ranges::count(core.cpus, cpu) > 0; });
  });
}

bool asks_openmp_to_pin(pid_t pid) {
  const Environment environment = read_environment(pid).value_or(Environment());
  if (environment.has("OMP_PROC_BIND"))
    return parse_switch(environment.text("OMP_PROC_BIND")) != false;
  return environment.has("OMP_PLACES") || environment.has("GOMP_CPU_AFFINITY") ||
         contains(environment.text("KMP_AFFINITY"), "compact") ||
         contains(environment.text("KMP_AFFINITY"), "scatter");
}

} // namespace

// Threads inherit their masks, so the main thread's is that of all that nobody has touched, unless
// the others show that the main thread was pinned too.
std::optional<CpuSet> floating_mask(const Machine& machine, const Observed& process) {
  const CpuSet& main = process.threads[0].cpus;
  const CpuSet all = process.cpus();
  const auto count = [&](const CpuSet& cpus) {
    return std::ranges::count(process.threads, cpus, &Thread::cpus);
  };
  if (main == process.planned_cpus)
    return main;
  if (count(all) > count(main))
    return all;
  std::set<int> places; // the first CPU of each, apart from the main thread's
  for (const Thread& thread : process.threads)
    if (!thread.cpus.meets(main))
      places.insert(*thread.cpus.begin());
  const bool one_for_each_core = places.size() > 1 && is_one_core(machine, main);
  if (one_for_each_core || (!places.empty() && asks_openmp_to_pin(process.pid)))
    return std::nullopt;
  return main;
}

size_t move_threads(pid_t pid, const CpuSet& to, const std::function<bool(const Thread&)>& moves) {
  // A thread that starts meanwhile may inherit the old mask.
  constexpr int max_passes = 8;
  std::set<pid_t> moved;
  for (int pass = 0; pass < max_passes; ++pass) {
    const size_t before = moved.size();
    for (const Thread& thread : read_threads(pid)) {
      const int error = moves(thread) ? set_affinity(to, thread.id) : ESRCH;
      if (error == 0)
        moved.insert(thread.id);
      else if (error != ESRCH)
        fail("its threads cannot be moved: ", std::strerror(error),
             error == EPERM ? "; run this as its user or as root" : "; check its cpuset");
    }
    if (moved.size() == before)
      break;
  }
  return moved.size();
}

} // namespace gpubind
