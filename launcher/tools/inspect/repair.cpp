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

// Guesses the mask of the threads that the program has not pinned. Returns nothing if the program
// seems to have pinned them all. The kernel does not record who set a mask, so we have to guess.
//
// A thread inherits its mask, so the untouched threads normally have the main thread's. But the
// main thread may be pinned too. We take it to be if more threads have the process's whole mask
// than have the main thread's, or if the threads lie on separate cores in the way that OpenMP pins
// them.
std::optional<CpuSet> unpinned_mask(const Machine& machine, const Observed& process) {
  const CpuSet& main = process.threads[0].cpus;
  const CpuSet all = process.cpus();
  const auto count = [&](const CpuSet& cpus) {
    return std::ranges::count(process.threads, cpus, &Thread::cpus);
  };
  if (main == process.planned_cpus)
    return main;
  if (count(all) > count(main))
    return all;
  // Collect the first CPU of each thread that shares no CPU with the main thread.
  std::set<int> places;
  for (const Thread& thread : process.threads)
    if (!thread.cpus.meets(main))
      places.insert(*thread.cpus.begin());
  const bool one_for_each_core = places.size() > 1 && is_one_core(machine, main);
  if (one_for_each_core || (!places.empty() && asks_openmp_to_pin(process.pid)))
    return std::nullopt;
  return main;
}

// Returns whether a scheduler may have given some of this node's CPUs to other jobs.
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

// Returns the CPUs and NUMA nodes to which a process may be moved. They lie within its cpuset, and
// within what its job was given.
//
// If a scheduler uses no cgroups, the job's mask is all that keeps it off the cores of other jobs.
// So unless gpubind has recorded the job's CPUs, such a process must stay within its present mask.
Limits read_limits(const Machine& machine, const Observed& process) {
  const CpuSet all = machine.cpus();
  CpuSet cpus = read_cpuset(process.pid).value_or(all);
  if (!process.pool.empty())
    cpus &= process.pool | process.planned_cpus;
  else if (all.within(cpus) && shares_node_under_scheduler(machine, process.pid))
    cpus = process.cpus();
  // CPUs that the administrator has isolated are allowed only if the process was given them.
  const auto isolated = CpuSet::parse(read_attribute("/sys/devices/system/cpu/isolated"));
  cpus -= isolated.value_or(CpuSet{}) - process.cpus() - process.planned_cpus;

  const std::string status = read_attribute(process_path(process.pid, "status"));
  const std::string_view nodes = value_after(status, "Mems_allowed_list:");
  return {cpus, nodes.empty() ? machine.nodes_of(all) : NodeSet::parse(nodes).value_or(NodeSet{})};
}

// Repairs one process, and updates `process` to show the result. In a dry run it updates `process`
// to show what the result would be.
class Repairer {
public:
  Repairer(const Machine& machine, Observed& process, const Verdicts& verdicts, bool dry_run)
      : machine_(machine), process_(process), verdicts_(verdicts), dry_run_(dry_run) {}

  Changes repair(const Progress& progress) {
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
        repair_threads(limits.cpus);
      // If the threads could not be moved, the pages stay too, or they would be far from the
      // threads.
      if (process_.threads[0].cpus.meets(verdicts_.target_cpus))
        repair_pages(limits.nodes, progress);
    } catch (const Error& error) {
      note(error.what());
    }
    if (!dry_run_)
      read_back();
    return changes_;
  }

private:
  void repair_threads(const CpuSet& allowed) {
    const CpuSet to = verdicts_.target_cpus & allowed;
    if (to.empty())
      fail("its job has none of CPUs ", verdicts_.target_cpus, "; ask the scheduler for those");
    const std::optional<CpuSet> unpinned = unpinned_mask(machine_, process_);
    const bool all_misplaced =
        verdicts_.has(FindingKind::far_cpus) || verdicts_.has(FindingKind::piled_cpus);
    // A thread that has all the unpinned threads' CPUs and more has escaped, and is not pinned.
    const auto is_unpinned = [&](const CpuSet& cpus) { return unpinned && unpinned->within(cpus); };
    const auto moves = [&](const CpuSet& cpus) {
      return is_unpinned(cpus) && cpus != to && (all_misplaced || !cpus.within(to));
    };
    changes_.threads_pinned = std::ranges::count_if(process_.threads, [&](const Thread& thread) {
      return !is_unpinned(thread.cpus) && !thread.cpus.within(verdicts_.target_cpus);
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

  void repair_pages(const NodeSet& allowed, const Progress& progress) {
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

  // Returns the process's regions, less those whose memory policy binds or interleaves them.
  // Somebody has chosen such a policy on purpose, so we leave those pages and add a note.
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

  // Reads the process again, so that the result shows what the kernel has really done.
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

Repair repair_processes(const Machine& machine, const std::vector<pid_t>& pids,
                        std::chrono::seconds limit, bool dry_run, const Progress& progress) {
  Repair repair;
  repair.after = repair.before = survey_processes(machine, pids, limit);
  repair.verdicts_before = judge(machine, repair.before.processes);
  for (size_t i = 0; i < repair.verdicts_before.size(); ++i)
    repair.changes.push_back(
        Repairer(machine, repair.after.processes[i], repair.verdicts_before[i], dry_run)
            .repair(progress));
  repair.verdicts_after = judge(machine, repair.after.processes);
  return repair;
}

} // namespace gpubind
