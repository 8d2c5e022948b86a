#include "tools/inspect/verdicts.hpp"

#include "planner/near.hpp"

#include <set>

namespace gpubind {
namespace {

std::string name_of(const Gpu* gpu) {
  return cat("GPU ", gpu->index, " (", gpu->pci.address, ")");
}

std::string name_of(const std::set<LocalRank>& ranks) {
  return cat(ranks.size() == 1 ? "rank " : "ranks ", join(ranks, ","));
}

// Looks at one process among those of its job.
class Judge {
public:
  Judge(const Machine& machine, const std::vector<Observed>& all, const Observed& process)
      : machine_(machine), all_(all), process_(process) {
    for (const Observed& other : all)
      if (process.rank && other.rank && other.job == process.job && other.rank != process.rank)
        others_.push_back(&other);
    const Gpu* main = main_gpu(process);
    for (const Gpu* gpu : process.gpus)
      if ((gpu == main || owners_of(gpu).empty()) && !renders_astray(gpu))
        near_ |= cpus_around(machine, *gpu);
    // A plan may give a rank another NUMA node of its GPU's socket.
    const bool on_planned_gpu = main != nullptr && main == process.planned_gpu();
    if (on_planned_gpu)
      near_ |= process.planned_cpus & machine.socket_cpus(near_);
    verdicts_.home = on_planned_gpu || main == nullptr ? process.planned_cpus : near_;
  }

  Verdicts verdicts() {
    check_cpus();
    check_memory();
    check_gpus();
    check_rendering();
    check_lease();
    check_overlap();
    check_threads();
    check_waits();
    return std::move(verdicts_);
  }

private:
  template <class Predicate>
  [[nodiscard]] std::set<LocalRank> other_ranks(Predicate matches) const {
    std::set<LocalRank> ranks;
    for (const Observed* other : others_)
      if (matches(*other))
        ranks.insert(other->rank.value_or(LocalRank{}));
    return ranks;
  }

  // The planned GPU if it is in use; else the first that no other process uses; else the first.
  [[nodiscard]] const Gpu* main_gpu(const Observed& process) const {
    if (std::ranges::count(process.gpus, process.planned_gpu()) > 0)
      return process.planned_gpu();
    const auto own = std::ranges::find_if(process.gpus, [&](const Gpu* gpu) {
      return std::ranges::none_of(all_, [&](const Observed& other) {
        return other.rank != process.rank && std::ranges::count(other.gpus, gpu) > 0;
      });
    });
    if (own != process.gpus.end())
      return *own;
    return process.gpus.empty() ? nullptr : process.gpus[0];
  }

  // A helper that only renders, away from its rank's GPUs, does not make another GPU the rank's.
  [[nodiscard]] bool works_on(const Observed& process, const Gpu* gpu) const {
    return main_gpu(process) == gpu && (process.gpus != process.rendered || owns(process, gpu));
  }

  [[nodiscard]] std::set<LocalRank> owners_of(const Gpu* gpu) const {
    return other_ranks([&](const Observed& other) { return works_on(other, gpu); });
  }

  // Its own GPUs are those that gpubind gave it, or else the one on which it computes.
  [[nodiscard]] bool owns(const Observed& process, const Gpu* gpu) const {
    return process.planned_gpus.empty() ? main_gpu(process) == gpu
                                        : std::ranges::count(process.planned_gpus, gpu) > 0;
  }

  [[nodiscard]] std::set<LocalRank> rightful_owners(const Gpu* gpu) const {
    return other_ranks([&](const Observed& other) { return owns(other, gpu); });
  }

  [[nodiscard]] bool renders_astray(const Gpu* gpu) const {
    return std::ranges::count(process_.rendered, gpu) > 0 && !owns(process_, gpu) &&
           !rightful_owners(gpu).empty();
  }

  void check_cpus() {
    const CpuSet& cpus = process_.threads[0].cpus;
    if (!are_far_cpus(cpus, near_))
      return;
    const bool as_planned =
        cpus == process_.planned_cpus && main_gpu(process_) == process_.planned_gpu();
    if (as_planned && cpus.meets(near_))
      return; // it was handed far cores on top of its near ones
    add("far-cpus",
        cat("it runs on CPUs ", cpus, ", but ", name_of(main_gpu(process_)), " is next to ", near_),
        as_planned ? "ask the scheduler for cores next to the GPU"
        : process_.bound && process_.planned_cpus.empty()
            ? "start it with -v, which says why gpubind has left it there, and how to bind it"
            : "start it with `gpubind --`, and let it use the GPU that it is given");
  }

  void check_memory() {
    const NodeSet local = machine_.nodes_of(near_.empty() ? process_.cpus() : near_);
    const NodeSet ordinary = machine_.nodes_of(machine_.cpus());
    int64_t total = 0;
    int64_t near = 0;
    for (const auto& [node, kibibytes] : process_.kibibytes_on_node) {
      total += ordinary.has(node) ? static_cast<int64_t>(kibibytes) : 0;
      near += local.has(node) ? static_cast<int64_t>(kibibytes) : 0;
    }
    if (const Share share = share_of(near, total))
      verdicts_.local_page_share = *share / 1000.0;
    if (is_far_memory(near, total))
      add("far-memory", cat("most of its memory is off NUMA node ", local),
          "bind it before it allocates, with `gpubind --`; if that node is full, free it");
  }

  void check_gpus() {
    const Gpu* main = main_gpu(process_);
    const auto piled = owners_of(main);
    const bool one_is_idle = std::ranges::any_of(machine_.gpus, [&](const Gpu& gpu) {
      return main != nullptr && gpu.vendor == main->vendor && gpu.usable && gpu.partition == 0 &&
             std::ranges::none_of(all_, [&](const Observed& p) { return main_gpu(p) == &gpu; });
    });
    if (!piled.empty() && one_is_idle && main != process_.planned_gpu() && !renders_astray(main))
      add("piled-gpu",
          cat("it shares ", name_of(main), " with ", name_of(piled),
              " while another GPU is unused"),
          "start it with `gpubind --view own --`, so that device 0 is its own");
    for (const Gpu* gpu : process_.gpus) {
      const auto owners = owners_of(gpu);
      if (gpu != main && !owners.empty() && !renders_astray(gpu))
        add("stray-context",
            cat("it has a context on ", name_of(gpu), ", which belongs to ", name_of(owners)),
            "give torch.load a map_location, or --steer the library that opens that device");
    }
  }

  void check_lease() {
    for (const Gpu* gpu : process_.gpus)
      if (!process_.leased_gpus.empty() && std::ranges::count(process_.leased_gpus, gpu) == 0)
        add("outside-lease", cat("it uses ", name_of(gpu), ", which its job has not leased"),
            "start it again, and leave CUDA_VISIBLE_DEVICES as gpubind sets it");
  }

  void check_rendering() {
    for (const Gpu* gpu : process_.rendered)
      if (renders_astray(gpu))
        add("stray-rendering",
            cat("it renders on ", name_of(gpu), ", which belongs to ",
                name_of(rightful_owners(gpu))),
            process_.planned_gpus.empty()
                ? "start it with `gpubind --`, and let it take the default device"
                : "leave out --render off and --no-shim, and let it take the default device");
  }

  // Ranks may float over a whole domain together. They are piled if they overlap and either leave
  // near CPUs unused or outnumber the CPUs that they have.
  void check_overlap() {
    const CpuSet& cpus = process_.threads[0].cpus;
    CpuSet used = process_.cpus();
    const auto piled =
        other_ranks([&](const Observed& other) { return other.threads[0].cpus.meets(cpus); });
    for (const Observed* other : others_)
      used |= other->cpus();
    const bool crowded = static_cast<size_t>(cpus.count()) <= piled.size();
    const CpuSet domain = near_.empty() ? machine_.cpus() : near_;
    if (!piled.empty() && (crowded || !domain.within(used)) && cpus != process_.planned_cpus)
      add("piled-cpus", cat("it shares CPUs ", cpus, " with ", name_of(piled)),
          "start the ranks with `gpubind --`, and remove any other binding");
  }

  // OpenMP pins the main thread to one core, so that thread's mask alone is no boundary.
  void check_threads() {
    const CpuSet& main = process_.threads[0].cpus;
    const CpuSet bounds = main | (process_.planned_cpus.empty() ? near_ : process_.planned_cpus);
    const bool bounded = !process_.planned_cpus.empty() || !near_.empty();
    std::vector<const Thread*> escaped;
    for (const Thread& thread : process_.threads)
      if (!thread.cpus.within(bounds) && (bounded || main.within(thread.cpus)))
        escaped.push_back(&thread);
    if (!escaped.empty())
      add("escaped-thread",
          cat("thread ", escaped[0]->id,
              escaped.size() > 1 ? cat(" and ", escaped.size() - 1, " more") : "",
              " may run on CPUs ", escaped[0]->cpus - bounds, ", outside ", bounds),
          "turn off the library's own pinning (KMP_AFFINITY, GOMP_CPU_AFFINITY, "
          "MV2_ENABLE_AFFINITY)");
  }

  void check_waits() {
    if (const CpuTimes& times = process_.cpu_times; times.is_starved())
      add("cpu-starved",
          cat("its threads wait for a CPU ", (times.wait_share().value_or(0) + 5) / 10,
              "% of the time that they could run"),
          "start fewer threads or loaders, or ask for more cores or a larger CPU quota");
  }

  void add(std::string_view kind, std::string cause, std::string cure) {
    verdicts_.findings.push_back({kind, std::move(cause), std::move(cure)});
  }

  const Machine& machine_;
  const std::vector<Observed>& all_;
  const Observed& process_;
  CpuSet near_;
  std::vector<const Observed*> others_; // the job's other ranks
  Verdicts verdicts_;
};

} // namespace

std::vector<Verdicts> judge(const Machine& machine, const std::vector<Observed>& processes) {
  std::vector<Verdicts> verdicts;
  verdicts.reserve(processes.size());
  for (const Observed& process : processes)
    verdicts.push_back(Judge(machine, processes, process).verdicts());
  return verdicts;
}

bool all_sound(const std::vector<Verdicts>& verdicts) {
  return std::ranges::all_of(verdicts, [](const Verdicts& v) { return v.findings.empty(); });
}

} // namespace gpubind
