// Decides which CPUs each process gets: at its start, and later if it opens another GPU. This is
// the only place where that is decided. docs/placement.md has the same rules as a table.

#include "planner/exchange.hpp"
#include "planner/steps.hpp"

#include <utility>

namespace gpubind {
namespace {

// With no GPU to go by, a rank may be using any of these.
const PciDevice* accelerator_in_use(const Machine& machine, const CpuSet& pool,
                                    const std::vector<GrantedGpu>& gpus) {
  const auto is_compute_gpu = [](const GrantedGpu& granted) {
    return granted.gpu == nullptr || !is_small_gpu(granted.gpu->pci);
  };
  const auto found =
      std::ranges::find_if(machine.unknown_accelerators,
                           [&](const PciDevice& device) { return !pool.within(device.near); });
  return found == machine.unknown_accelerators.end() || std::ranges::any_of(gpus, is_compute_gpu)
             ? nullptr
             : &*found;
}

// The GPU that the rank at `position` opens, out of `ranks` that see the same `gpus`. Programs
// count either round the GPUs (0,1,0,1) or in blocks (0,0,1,1).
GpuList likely_gpus(const GpuList& gpus, size_t position, size_t ranks, bool in_blocks) {
  if (ranks == 1 || gpus.empty())
    return gpus;
  return {gpus[in_blocks && ranks > gpus.size() ? position * gpus.size() / ranks
                                                : position % gpus.size()]};
}

class CpuRules {
public:
  CpuRules(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
           const std::vector<GrantedGpu>& gpus)
      : plan_(plan), machine_(machine), job_(job), policy_(policy), gpus_(gpus),
        safe_(policy.mode == RunMode::safe), bound_apart_(job.has_separate_masks()) {}

  void apply() {
    const bool several = job_.rank && job_.size != 1;
    if (job_.keeps_cpus)
      place_at_most_later();
    else if (names_a_share(policy_) || (job_.rank && policy_.cpu_scope != CpuScope::automatic))
      place_by_options(several);
    else if (several || (job_.rank && gpus_.empty() && !job_.scheduled))
      place_ranks();
    else
      place_single_process();
  }

private:
  // Every rank stays on the CPUs that it was started on, less those that the options take away.
  template <class... Why>
  void keep(const Why&... why) {
    const std::vector<CpuSet> masks = bound_apart_ ? job_.masks() : std::vector<CpuSet>{};
    if (bound_apart_ && masks.empty())
      plan_.keep_own_row_only();
    const int sharers = bound_apart_ || plan_.team.pinned ? 1 : static_cast<int>(ranks_on_node());
    for (Placement& rank : plan_.ranks) {
      rank.cpus = masks.empty() || rank.rank == job_.rank ? job_.cpus : masks[row_in_job(rank)];
      if (plan_.pool != plan_.team.cpus)
        rank.cpus = rank.cpus.meets(plan_.pool) ? rank.cpus & plan_.pool : plan_.pool;
      rank.cores = std::max(1, count_cores(rank.cpus) / sharers);
    }
    if (!policy_.memory)
      plan_.memory = MemoryMode::none;
    plan_.why_unbound = cat(why...);
  }

  // A job launcher, or a running program that only has the preload.
  void place_at_most_later() {
    keep("");
    plan_.ranks[plan_.own_row].cpus = job_.cpus;
    if (job_.rank)
      return;
    plan_.why_unbound = reason_to_stay();
    if (plan_.why_unbound.empty())
      list_moves(plan_.pool, counted_gpus());
  }

  void place_by_options(bool several) {
    assign_cpus(plan_, machine_, job_, policy_, gpus_);
    if (several)
      list_moves_of_rank();
    else if (reason_to_stay().empty())
      list_moves(plan_.own().cpus, compute_gpus(parts_of(machine_, job_, gpus_)));
  }

  // Why a process that is not one of several ranks is never moved. Empty if it may be.
  [[nodiscard]] std::string reason_to_stay() const {
    if (gpus_.empty())
      return "it has no GPU";
    if (plan_.team.pinned || !policy_.cpus.empty() || policy_.cpu_scope == CpuScope::all)
      return "they were chosen for it";
    if (is_memory_bound())
      return std::string(memory_is_bound);
    if (safe_ && !job_.daemon_cpus.empty())
      return cat(job_.launcher, " has chosen them; --mode normal gives it those near its GPUs");
    return "";
  }

  // A process that is no rank, or the node's only rank.
  void place_single_process() {
    if (const std::string why = reason_to_stay(); !why.empty()) {
      keep(why);
      if (!safe_) // it gets back what Open MPI has taken from it
        give(plan_.pool);
      return;
    }
    const GpuList counted = counted_gpus();
    const GpuList visible = compute_gpus(parts_of(machine_, job_, gpus_));
    const CpuSet near = NearCpus(machine_, counted, plan_.pool).of(visible);
    const bool has_threads = user_threads() > near.count();
    give(job_.scheduled || has_threads ? plan_.pool : near);
    list_moves(plan_.pool, counted);
    if (plan_.own().cpus != plan_.pool)
      return;
    if (!policy_.memory)
      plan_.memory = MemoryMode::none;
    if (job_.scheduled)
      plan_.why_unbound = "the scheduler has granted them all to this job; give --gpus N to bind "
                          "it, or ask the scheduler for cores next to the GPU";
    else if (near != plan_.pool)
      plan_.why_unbound = cat("OMP_NUM_THREADS is more than the ", count_of(near.count(), "CPU"),
                              " near its GPUs; lower it to have the process bound");
    else if (visible.size() > 1)
      plan_.why_unbound = cat("it may use any of its GPUs; to bind it, give --gpus N or set ",
                              job_.gpus.vendor->variable);
    else
      plan_.why_unbound = "no other GPU needs them; give --gpus 0 to bind it all the same";
  }

  // One of several ranks, or a rank with no GPU, with default options.
  void place_ranks() {
    const bool knows_others = plan_.team.ranks.size() != 1 || !plan_.team.neighbours.empty();
    if (plan_.team.pinned) {
      if (safe_)
        return keep("they were chosen for it");
      return assign_cpus(plan_, machine_, job_, policy_, gpus_);
    }
    if (is_memory_bound())
      return keep(memory_is_bound);
    if (const PciDevice* device = accelerator_in_use(machine_, plan_.pool, gpus_)) {
      plan_.remarks.add(Severity::note, Code{"unknown-accelerator"}, "the accelerator at ",
                        device->address, " is of a kind that gpubind does not know, so the ranks ",
                        "keep all their CPUs; choose them with --cpus or --cpus-per-rank");
      return keep("its accelerator is not known");
    }
    if (safe_ && cpus_next_to(gpus_).empty())
      return keep("it has no GPU whose place is known");
    // A rank that moves takes CPUs from another, so all must be sure to move, and to agree.
    if (bound_apart_ && job_.mixed_programs && policy_.cpu_only_ranks.empty())
      return keep("the ranks run different programs, and one of them may not load gpubind; turn "
                  "off the binding of ",
                  job_.launcher, " to have them bound");
    if (bound_apart_ && safe_ && policy_.cpus.empty())
      return exchange();
    if (bound_apart_ && !knows_others && !has_slice_for_each_gpu())
      return keep("the GPUs of the other ranks are not known");
    divide_unless_harmful();
  }

  // Whether a rank that takes the slice of its GPU is sure to have it to itself.
  [[nodiscard]] bool has_slice_for_each_gpu() const {
    const GpuList gpus = counted_gpus();
    const auto has_core = [&](const Gpu* gpu) {
      const auto is_alike = [&](const Gpu* other) { return other->pci.near == gpu->pci.near; };
      return count_cores(gpu->pci.near & plan_.pool) >= std::ranges::count_if(gpus, is_alike);
    };
    return !owns_pool(machine_, job_, plan_.team, policy_, true) &&
           std::ranges::all_of(gpus, has_core);
  }

  void divide_unless_harmful() {
    Plan divided = plan_;
    if (safe_)
      share_near_cpus(divided);
    else
      assign_cpus(divided, machine_, job_, policy_, gpus_);
    const std::string harm = find_harm(divided);
    if (harm.empty()) {
      plan_ = std::move(divided);
      return list_moves_of_rank();
    }
    plan_.remarks.add(Severity::reason, Code{"division-harms"},
                      "the CPUs are not divided anew, since ", harm);
    if (bound_apart_)
      exchange();
    else
      keep(harm);
  }

  // Each rank gets the near CPUs of its GPU. Those that are near no rank's GPU stay open to all.
  void share_near_cpus(Plan& plan) const {
    const NearCpus near(machine_, counted_gpus(), plan.pool);
    CpuSet unclaimed = plan.pool;
    for (const Placement& rank : plan.ranks)
      unclaimed -= near.of(used_by(rank));
    if (!plan.team.neighbours.empty())
      unclaimed -= near.of(plan.team.neighbours);
    for (Placement& rank : plan.ranks) {
      rank.cpus = near.of(used_by(rank)) | unclaimed;
      rank.cores = count_cores(rank.cpus);
    }
    if (!policy_.memory && plan.own().cpus == job_.cpus)
      plan.memory = MemoryMode::none;
  }

  // What the division would cost the job, compared with the CPUs that its launcher gave it. Empty
  // if it costs nothing, or if an option has asked for fewer CPUs anyway.
  [[nodiscard]] std::string find_harm(const Plan& divided) const {
    const bool whole_team = plan_.team.ranks.empty();
    if (plan_.pool != plan_.team.cpus || !policy_.cpu_only_ranks.empty() ||
        (bound_apart_ && !whole_team))
      return "";
    const std::vector<CpuSet> before = bound_apart_ ? job_.masks() : std::vector<CpuSet>{};
    if (before.empty() && user_threads() == 0)
      return "";
    std::vector<CpuSet> after;
    for (const Placement& rank : divided.ranks)
      after.push_back(rank.cpus);
    const int even_share = plan_.pool.count() / static_cast<int>(ranks_on_node());
    const std::vector<int> had =
        before.empty() ? std::vector(after.size(), even_share) : cpus_each(before);
    const std::vector<int> has = cpus_each(after);
    for (size_t row = 0; row < after.size(); ++row)
      if (has[row] < std::min(had[row], user_threads()))
        return cat("OMP_NUM_THREADS is more than the ", count_of(has[row], "CPU"),
                   " that a rank would have; lower it to have the ranks bound");
    if (before.empty())
      return "";
    const auto all_private = [](const std::vector<CpuSet>& masks) {
      const std::vector<Sharers> groups = group_by_mask(masks);
      return groups.size() == masks.size() && are_disjoint(groups);
    };
    if (all_private(before) && !all_private(after))
      return "ranks that have CPUs to themselves would have to share them";
    const NearCpus near(machine_, counted_gpus(), plan_.pool);
    for (size_t row = 0; row < after.size(); ++row)
      if (moves_away(near, used_by(divided.ranks[row]), before[row], after[row]))
        return "a rank would lose CPUs that are near its GPU";
    return "";
  }

  void exchange() {
    const std::vector<CpuSet> before = job_.masks();
    if (before.empty() || std::ranges::any_of(job_.tasks, &Task::pinned))
      return keep("the CPUs of the other ranks are not known, or were chosen on purpose; turn off "
                  "the binding of ",
                  job_.launcher, " to have the ranks bound");
    CpuSet all = plan_.team.cpus;
    for (const CpuSet& mask : before)
      all |= mask;
    const NearCpus near(machine_, counted_gpus(), all);
    if (!std::ranges::all_of(job_.tasks, [](const Task& task) { return task.gpus.has_value(); }))
      return exchange_by_gpu(near, before);
    const std::vector<GpuList> gpus = gpus_of_tasks(false);
    const std::vector<CpuSet> after = exchange_cpus(machine_, near, before, gpus);
    for (const std::vector<GpuList>& guess : {gpus, gpus_of_tasks(true)})
      for (size_t task = 0; task < before.size(); ++task)
        if (const CpuSet next_to = cpus_next_to(guess[task]);
            moves_away(near, guess[task], before[task], after[task]) ||
            (after[task] & next_to).count() < (before[task] & next_to).count())
          return keep("an exchange of CPUs could take a rank further from the GPU that it picks; "
                      "--mode normal chooses the GPUs too");
    if (after == before)
      return keep("no exchange of CPUs among the ranks brings one nearer to its GPU");
    for (Placement& rank : plan_.ranks)
      give_exchanged(rank, after[row_in_job(rank)]);
  }

  // Slurm has given each task a GPU, and no task knows who has which of the others. They can still
  // agree on the CPUs for each GPU. That harms nobody if every GPU gets CPUs that are next to it.
  void exchange_by_gpu(const NearCpus& near, const std::vector<CpuSet>& before) {
    const GpuList& dealt = job_.dealt_gpus;
    const std::string_view unknown = "the GPUs of the other ranks are not known";
    if (dealt.size() != before.size() || group_by_mask(before).size() != before.size())
      return keep(unknown);
    std::vector<GpuList> gpus;
    for (const Gpu* gpu : dealt)
      gpus.push_back({gpu});
    const std::vector<CpuSet> after = exchange_cpus(machine_, near, before, gpus);
    for (size_t position = 0; position < dealt.size(); ++position)
      if (!after[position].within(dealt[position]->pci.near) ||
          after[position].count() != job_.cpus.count())
        return keep(unknown);
    give_exchanged(plan_.ranks[plan_.own_row],
                   after[std::ranges::find(dealt, gpus_[0].gpu) - dealt.begin()]);
  }

  // An option such as --smt may take some of the CPUs away again.
  void give_exchanged(Placement& rank, const CpuSet& cpus) const {
    rank.cpus = plan_.pool != plan_.team.cpus && cpus.meets(plan_.pool) ? cpus & plan_.pool : cpus;
    rank.cores = count_cores(rank.cpus);
  }

  // The GPUs that each task of the node is taken to use.
  [[nodiscard]] std::vector<GpuList> gpus_of_tasks(bool in_blocks) const {
    std::vector<GpuList> gpus;
    if (plan_.view != View::all && plan_.team.ranks.empty()) { // gpubind has chosen them
      for (const Placement& rank : plan_.ranks)
        gpus.push_back(used_by(rank));
      return gpus;
    }
    std::map<GpuList, size_t> sizes;
    std::map<GpuList, size_t> counted;
    const auto list_of = [&](const Task& task) {
      return plan_.team.ranks.empty() ? devices_in(gpus_) : task.gpus.value_or(GpuList{});
    };
    for (const Task& task : job_.tasks)
      ++sizes[list_of(task)];
    for (const Task& task : job_.tasks) {
      const GpuList list = list_of(task);
      gpus.push_back(likely_gpus(list, counted[list]++, sizes[list], in_blocks));
    }
    return gpus;
  }

  // A rank may open another GPU than the planned one. If its launcher had given the ranks different
  // CPUs, it has nowhere to go, since its former CPUs may be another rank's by now.
  void list_moves_of_rank() {
    if (bound_apart_ || plan_.team.pinned || !policy_.cpus.empty() || is_memory_bound())
      return;
    const GpuList counted = counted_gpus();
    const NearCpus near(machine_, counted, plan_.pool);
    for (const Gpu* gpu : counted)
      plan_.moves.push_back({gpu, near.of({gpu}), near.of({gpu}).count()});
  }

  void list_moves(const CpuSet& pool, const GpuList& gpus) {
    if (gpus.empty())
      return;
    const NearCpus near(machine_, gpus, pool);
    const std::vector<CpuSet> slices = slices_of(machine_, job_, policy_, pool, gpus);
    for (size_t position = 0; position < gpus.size(); ++position)
      plan_.moves.push_back({gpus[position], near.of({gpus[position]}), slices[position].count()});
    plan_.only_workers_move = job_.scheduled;
  }

  // The GPUs among which the CPUs are shared out. Those of other jobs count too, unless the CPUs
  // are this job's own.
  [[nodiscard]] GpuList counted_gpus() const {
    GpuList gpus = parts_of(machine_, job_, gpus_);
    gpus.insert(gpus.end(), plan_.team.neighbours.begin(), plan_.team.neighbours.end());
    for (const Task& task : job_.tasks)
      if (task.gpus && !plan_.team.ranks.empty())
        gpus.insert(gpus.end(), task.gpus->begin(), task.gpus->end());
    if (!job_.scheduled && !owns_pool(machine_, job_, plan_.team, policy_, true))
      std::ranges::copy(machine_.gpus_of(job_.gpus.vendor), std::back_inserter(gpus));
    return compute_gpus(std::move(gpus));
  }

  // Each once, in PCI order, and without the unknown ones and those that only drive a display.
  static GpuList compute_gpus(GpuList gpus) {
    std::erase_if(gpus, [](const Gpu* gpu) { return gpu == nullptr || gpu->auxiliary; });
    std::ranges::sort(gpus, {}, &Gpu::index);
    gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
    return gpus;
  }

  // A rank that is alone with its list, and sees all of it, may use any GPU in it.
  [[nodiscard]] GpuList used_by(const Placement& rank) const {
    return devices_in(plan_.ranks.size() == 1 && plan_.view == View::all ? gpus_ : rank.gpus);
  }

  void give(const CpuSet& cpus) {
    Placement& own = plan_.ranks[plan_.own_row];
    own.cpus = cpus;
    own.cores = count_cores(cpus);
  }

  // The number that the user has set, or 0. A list such as `4,2` starts with the outer level.
  [[nodiscard]] int user_threads() const {
    const size_t threads = leading_number(job_.environment.text("OMP_NUM_THREADS")).value_or(0);
    return policy_.omp_threads > 0 ? 0 : static_cast<int>(std::min<size_t>(threads, 1 << 20));
  }

  [[nodiscard]] bool is_memory_bound() const { return job_.memory.bound && !policy_.memory; }
  [[nodiscard]] size_t ranks_on_node() const {
    return std::max<size_t>(job_.size, plan_.ranks.size());
  }
  [[nodiscard]] int count_cores(const CpuSet& cpus) const {
    return static_cast<int>(cores_within(machine_, cpus).size());
  }
  static size_t row_in_job(const Placement& rank) {
    return static_cast<size_t>(rank.rank.value_or(LocalRank{}));
  }

  static constexpr std::string_view memory_is_bound =
      "its memory is bound to some NUMA nodes; leave that binding out to have both placed";

  Plan& plan_;
  const Machine& machine_;
  const Job& job_;
  const Policy& policy_;
  const std::vector<GrantedGpu>& gpus_;
  bool safe_;
  bool bound_apart_; // the job launcher has given the ranks different CPUs
};

} // namespace

bool names_a_share(const Policy& policy) {
  return !policy.gpus.empty() || policy.free_gpus || policy.gpus_per_rank > 0 ||
         policy.cpus_per_rank > 0 || std::ranges::any_of(policy.cpus, &CpuTerm::is_per_rank);
}

void choose_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus) {
  CpuRules(plan, machine, job, policy, gpus).apply();
}

} // namespace gpubind
