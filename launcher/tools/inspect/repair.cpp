#include "tools/inspect/repair.hpp"

#include "common/move.hpp"
#include "common/rank.hpp"
#include "os/cgroup.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "tools/inspect/pages.hpp"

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

// The mask of the threads that the program has not pinned; nothing if it has pinned them all.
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

// Where a scheduler uses no cgroups, a job's mask is all that keeps it off the cores of others.
bool shares_node_under_scheduler(const Machine& machine, pid_t pid) {
  const Environment environment = read_environment(pid).value_or(Environment());
  if (environment.has("SLURM_JOB_ID"))
    return parse_number(environment.text("SLURM_CPUS_ON_NODE")) < machine.cpus().count();
  return scheduler_values(environment.variables(), &Scheduler::ids) != 0;
}

struct Limits {
  CpuSet cpus;
  NodeSet nodes;
};

// What a process may be moved to: its cpuset, and no more than its job was given.
Limits read_limits(const Machine& machine, const Observed& process) {
  const CpuSet all = machine.cpus();
  CpuSet cpus = read_cpuset(process.pid).value_or(all);
  if (!process.pool.empty())
    cpus &= process.pool | process.planned_cpus;
  else if (all.within(cpus) && shares_node_under_scheduler(machine, process.pid))
    cpus = process.cpus();
  const auto isolated = CpuSet::parse(read_attribute("/sys/devices/system/cpu/isolated"));
  cpus -= isolated.value_or(CpuSet{}) - process.cpus() - process.planned_cpus;

  const std::string status = read_attribute(process_path(process.pid, "status"));
  const std::string_view nodes = value_after(status, "Mems_allowed_list:");
  return {cpus, nodes.empty() ? machine.nodes_of(all) : NodeSet::parse(nodes).value_or(NodeSet{})};
}

// Mends one process, and keeps `process` up to date with what it does or would do.
class Repairer {
public:
  Repairer(const Machine& machine, Observed& process, const Verdicts& verdicts, bool dry_run)
      : machine_(machine), process_(process), verdicts_(verdicts), dry_run_(dry_run) {}

  Changes mend(const Progress& progress) {
    if (verdicts_.has(Misplaced::gpu_work))
      note("a running process cannot be moved to another GPU");
    if (!verdicts_.has(Misplaced::threads) && !verdicts_.has(Misplaced::pages))
      return changes_;
    try {
      if (verdicts_.target_cpus.empty())
        fail("it is not known to use a GPU, so it stays; name a process that does");
      if (geteuid() != 0 && owner_of(process_.pid) != geteuid())
        fail("it is another user's; run this as that user or as root");
      const Limits limits = read_limits(machine_, process_);
      if (verdicts_.has(Misplaced::threads))
        mend_threads(limits.cpus);
      // Pages that went ahead of the threads would be far from those that use them.
      if (process_.threads[0].cpus.meets(verdicts_.target_cpus))
        mend_pages(limits.nodes, progress);
    } catch (const Error& error) {
      note(error.what());
    }
    if (!dry_run_)
      read_back();
    return changes_;
  }

private:
  void mend_threads(const CpuSet& allowed) {
    const CpuSet to = verdicts_.target_cpus & allowed;
    if (to.empty())
      fail("its job has none of CPUs ", verdicts_.target_cpus, "; ask the scheduler for those");
    const std::optional<CpuSet> floating = floating_mask(machine_, process_);
    const bool misplaced =
        verdicts_.has(FindingKind::far_cpus) || verdicts_.has(FindingKind::piled_cpus);
    // A thread that is allowed more than the others has escaped, and is not pinned.
    const auto floats = [&](const CpuSet& cpus) { return floating && floating->within(cpus); };
    const auto moves = [&](const CpuSet& cpus) {
      return floats(cpus) && cpus != to && (misplaced || !cpus.within(to));
    };
    changes_.threads_pinned = std::ranges::count_if(process_.threads, [&](const Thread& thread) {
      return !floats(thread.cpus) && !thread.cpus.within(verdicts_.target_cpus);
    });
    if (changes_.threads_pinned > 0)
      note("left ", count_of(changes_.threads_pinned, "thread"), " where the program pinned ",
           changes_.threads_pinned == 1 ? "it" : "them");
    const Moved moved = dry_run_ ? Moved{} : move_threads(process_.pid, to, moves);
    if (moved.error != 0)
      fail("its threads cannot be moved: ", std::strerror(moved.error),
           moved.error == EPERM ? "; run this as its user or as root" : "; check its cpuset");
    changes_.threads_moved =
        dry_run_ ? std::ranges::count_if(process_.threads, moves, &Thread::cpus) : moved.count;
    for (Thread& thread : process_.threads)
      thread.cpus = moves(thread.cpus) ? to : thread.cpus;
  }

  void mend_pages(const NodeSet& allowed, const Progress& progress) {
    const NodeSet near = machine_.nodes_of(verdicts_.target_cpus);
    const NodeSet far = machine_.nodes_of(machine_.cpus()) - near;
    const std::vector<Region> regions = movable_regions(near, far);
    uint64_t total = 0;
    for (const Region& region : regions)
      total += bytes_on(region, far);
    if (total == 0)
      return;
    const NodeSet to = near & allowed;
    if (to.empty())
      fail("its job has no memory on NUMA node ", near, "; add that node to its cpuset.mems");
    if (dry_run_)
      return pretend_to_move(regions, far, *to.begin());
    const PagesMoved moved = move_pages(process_.pid, regions, far, to, [&](uint64_t done) {
      progress(process_.pid, done, std::max(done, total));
    });
    changes_.bytes_moved = moved.bytes;
    if (moved.stuck_bytes >= mebibyte)
      note(moved.stuck_bytes / mebibyte, " MiB would not move: they are pinned for the GPU, or ",
           "shared with its children, which only root can move");
    if (!moved.problem.empty())
      fail("its pages cannot be moved: ", moved.problem);
  }

  std::vector<Region> movable_regions(const NodeSet& near, const NodeSet& far) {
    std::vector<Region> regions = parse_regions(read_numa_maps(process_.pid));
    uint64_t bound = 0;
    std::string far_preference;
    std::erase_if(regions, [&](const Region& region) {
      std::string_view nodes = region.policy;
      const std::string_view mode = take_field(nodes, ':');
      if (mode.starts_with("prefer") && NodeSet::parse(nodes).value_or(near).within(far))
        far_preference = nodes;
      const bool chosen = mode.starts_with("bind") || contains(mode, "interleave");
      bound += chosen ? bytes_on(region, far) : 0;
      return chosen;
    });
    if (bound >= mebibyte)
      note("left ", bound / mebibyte, " MiB where its memory policy binds or interleaves them");
    if (!far_preference.empty())
      note("its new pages will still go to NUMA node ", far_preference,
           ", since only a process can change its own memory policy");
    return regions;
  }

  void pretend_to_move(const std::vector<Region>& regions, const NodeSet& far, int to) {
    for (const Region& region : regions)
      for (const auto& [node, kibibytes] : region.kibibytes_on_node) {
        const uint64_t moved =
            far.has(node) ? std::min(kibibytes, process_.kibibytes_on_node[node]) : 0;
        process_.kibibytes_on_node[node] -= moved;
        process_.kibibytes_on_node[to] += moved;
        changes_.bytes_moved += moved * 1024;
      }
  }

  void read_back() {
    std::vector<Thread> threads = read_threads(process_.pid);
    if (threads.empty())
      return note("it has ended");
    process_.threads = std::move(threads);
    process_.kibibytes_on_node = parse_numa_maps(read_numa_maps(process_.pid));
  }

  template <class... Parts>
  void note(const Parts&... parts) {
    changes_.notes.push_back(cat(parts...));
  }

  const Machine& machine_;
  Observed& process_;
  const Verdicts& verdicts_;
  bool dry_run_;
  Changes changes_;
};

} // namespace

Repair mend(const Machine& machine, const std::vector<pid_t>& pids, std::chrono::seconds limit,
            bool dry_run, const Progress& progress) {
  Repair repair;
  repair.after = repair.before = survey_processes(machine, pids, limit);
  repair.verdicts_before = judge(machine, repair.before.processes);
  for (size_t i = 0; i < repair.verdicts_before.size(); ++i)
    repair.changes.push_back(
        Repairer(machine, repair.after.processes[i], repair.verdicts_before[i], dry_run)
            .mend(progress));
  repair.verdicts_after = judge(machine, repair.after.processes);
  return repair;
}

} // namespace gpubind
