// Decides which CPUs each process gets when it starts, and where it moves later if it opens another
// GPU. docs/placement.md has the same rules as a table.
//
// `CpuRules::apply` sorts out what kind of process this is. The rules for each kind end in one of
// four outcomes:
//  - It gets the slices of its GPUs to itself (cpus.cpp). That is the usual outcome for one of
//    several ranks in `normal`, and for a process whose options name a share, as --gpus does.
//  - It gets the near CPUs of its GPUs, and shares them with its neighbours (near.hpp). That is
//    usual for a single process, and for ranks in `safe` whose launcher bound nothing.
//  - The ranks exchange the CPUs that their launcher gave them (task_exchange.cpp).
//  - It keeps its CPUs, and `Plan::why_unbound` says why.
//
// For example, take four ranks on four GPUs. In `normal`, each gets the slice of its GPU. In
// `safe`, each gets its GPU's near CPUs under torchrun, which binds nothing. Under srun, which
// gives each rank CPUs of its own, the ranks exchange those CPUs instead.

#include "planner/near.hpp"
#include "planner/steps.hpp"

#include <utility>

namespace gpubind {
namespace {

// A job that has no compute GPU may be using an accelerator of a kind that gpubind does not know.
// Returns such an accelerator if the node has one, and some of the pool's CPUs are not next to it.
// Otherwise returns null.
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

class CpuRules {
public:
  CpuRules(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
           const std::vector<GrantedGpu>& gpus)
      : plan_(plan), machine_(machine), job_(job), policy_(policy), gpus_(gpus),
        safe_(policy.mode == RunMode::safe), separate_masks_(job.has_separate_masks()) {}

  void apply() {
    const bool several = job_.rank && job_.size != 1;
    if (job_.keeps_cpus)
      keep_for_now();
    else if (names_a_share(policy_) || (job_.rank && policy_.cpu_scope != CpuScope::automatic))
      place_by_options(several);
    else if (several || (job_.rank && gpus_.empty() && !job_.scheduled))
      place_ranks();
    else
      place_single_process();
  }

private:
  // Leaves every rank on the CPUs that it was started on, less those that options such as
  // --reserve-cpus take away. The arguments are joined into the reason that the user is shown.
  template <class... Why>
  void keep(const Why&... why) {
    const std::vector<CpuSet> masks = separate_masks_ ? job_.masks() : std::vector<CpuSet>{};
    if (separate_masks_ && masks.empty())
      plan_.keep_own_row_only();
    const int ranks = std::max(job_.size, static_cast<int>(plan_.ranks.size()));
    // Ranks that all have the same CPUs can each count on only a part of the cores for OpenMP.
    const int sharers = separate_masks_ || plan_.team.pinned ? 1 : ranks;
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

  // Handles a process that must not be bound at this point. A job launcher keeps its CPUs so that
  // its ranks can have them. A running program that has only the preloaded shim keeps its CPUs
  // until it opens a GPU, so the plan lists where it goes then.
  void keep_for_now() {
    keep("");
    plan_.ranks[plan_.own_row].cpus = job_.cpus;
    if (job_.rank)
      return;
    plan_.why_unbound = reason_to_stay();
    if (plan_.why_unbound.empty())
      list_moves(plan_.pool, counted_gpus());
  }

  // Handles a process whose options say what it gets, such as --gpus or --cpus-per-rank.
  void place_by_options(bool several) {
    assign_cpus(plan_, machine_, job_, policy_, gpus_);
    if (several)
      list_moves_of_rank();
    else if (reason_to_stay().empty())
      list_moves(plan_.own().cpus, compute_gpus(parts_of(machine_, job_, gpus_)));
  }

  // For a process that is not one of several ranks, returns the reason why it must never be moved.
  // Returns an empty string if it may be moved. In these texts, "they" are the process's CPUs.
  [[nodiscard]] std::string reason_to_stay() const {
    if (gpus_.empty())
      return "it has no GPU";
    if (plan_.team.pinned || !policy_.cpus.empty() || policy_.cpu_scope == CpuScope::all)
      return "they were chosen for it";
    if (const std::string_view setting = conflicting_setting(); !setting.empty())
      return std::string(setting);
    if (safe_ && !job_.daemon_cpus.empty())
      return cat(job_.launcher, " has chosen them; --mode normal gives it those near its GPUs");
    return "";
  }

  // Handles a process that is not a rank, or that is the only rank on its node. It gets the near
  // CPUs of all the GPUs that it sees. It gets the whole pool instead under a scheduler, or if it
  // has more OpenMP threads than there are near CPUs.
  void place_single_process() {
    if (const std::string why = reason_to_stay(); !why.empty()) {
      keep(why);
      // Open MPI binds even a single rank by default. In `normal`, the rank gets back all the CPUs
      // that Open MPI took from it.
      if (!safe_)
        give(plan_.pool);
      return;
    }
    const GpuList counted = counted_gpus();
    const GpuList visible = compute_gpus(parts_of(machine_, job_, gpus_));
    const CpuSet near = NearCpus(machine_, counted, plan_.pool).of(visible);
    const bool has_too_many_threads = job_.program.threads > near.count();
    give(job_.scheduled || has_too_many_threads ? plan_.pool : near);
    list_moves(plan_.pool, counted);
    if (plan_.own().cpus != plan_.pool)
      return;
    if (!policy_.memory)
      plan_.memory = MemoryMode::none;
    if (near != plan_.pool && !job_.scheduled)
      plan_.why_unbound = cat("OMP_NUM_THREADS is more than the ", count_of(near.count(), "CPU"),
                              " near its GPUs; lower it to have the process bound");
    else
      plan_.why_unbound = why_it_has_all(visible);
  }

  // Tells the user why a single process was left with every CPU of the pool.
  [[nodiscard]] std::string why_it_has_all(const GpuList& visible) const {
    const auto is_next_to_all = [&](const Gpu* gpu) { return plan_.pool.within(gpu->pci.near); };
    if (std::ranges::all_of(visible, is_next_to_all))
      return "none of them is known to be far from its GPUs";
    if (visible.size() > 1 && !job_.scheduled &&
        !owns_pool(machine_, job_, plan_.team, policy_, true))
      return cat("it may use any of its GPUs; to bind it, give --gpus N or set ",
                 job_.gpus.vendor->variable);
    return cat(job_.scheduled ? "the scheduler has granted them all to this job"
                              : "no other job's GPU is nearer to them",
               cpus_next_to(visible).meets(plan_.pool)
                   ? "; --cpus G0 gives it only those next to its GPU 0"
                   : "; ask for cores next to its GPU");
  }

  // Handles one of several ranks, or a rank with no GPU, when no option names its share.
  void place_ranks() {
    // A rank knows nothing of the others' GPUs if it is alone in its team and has no neighbours.
    const bool knows_others = plan_.team.ranks.size() != 1 || !plan_.team.neighbours.empty();
    if (plan_.team.pinned) {
      if (safe_)
        return keep("they were chosen for it");
      return assign_cpus(plan_, machine_, job_, policy_, gpus_);
    }
    if (const std::string_view setting = conflicting_setting(); !setting.empty())
      return keep(setting);
    if (const PciDevice* device = accelerator_in_use(machine_, plan_.pool, gpus_)) {
      plan_.remarks.add(Severity::note, Code{"unknown-accelerator"}, "the accelerator at ",
                        device->address, " is of a kind that gpubind does not know, so the ranks ",
                        "keep all their CPUs; choose them with --cpus or --cpus-per-rank");
      return keep("its accelerator is not known");
    }
    if (safe_ && cpus_next_to(gpus_).empty())
      return keep("it has no GPU whose place is known");
    // Where each rank has CPUs of its own, a rank that moves takes CPUs from another. That is safe
    // only if all the ranks are sure to move, and to follow the same plan. A rank that runs a
    // different program may never load gpubind.
    if (separate_masks_ && job_.mixed_programs && policy_.cpu_only_ranks.empty())
      return keep("the ranks run different programs, and one of them may not load gpubind; ",
                  how_to_unbind());
    // A wrapper may place only some of the ranks. Those would go back to the CPUs that their
    // launcher gave them, which other ranks may have taken by then.
    if (separate_masks_ && job_.program.may_place)
      return keep("its wrapper may choose GPUs or CPUs by itself; leave that out to have it bound");
    if (separate_masks_ && safe_ && policy_.cpus.empty())
      return exchange();
    if (separate_masks_ && !knows_others && !has_slice_for_each_gpu())
      return keep("the GPUs of the other ranks are not known; ", how_to_unbind());
    divide_unless_harmful();
  }

  // Returns whether a rank that takes the slice of its GPU is sure to have that slice to itself,
  // even though it does not know the GPUs of the other ranks. That needs a pool that is divided
  // among all the node's GPUs, with at least one core next to each GPU for that GPU alone.
  [[nodiscard]] bool has_slice_for_each_gpu() const {
    const GpuList gpus = counted_gpus();
    const auto has_core = [&](const Gpu* gpu) {
      const auto is_alike = [&](const Gpu* other) { return other->pci.near == gpu->pci.near; };
      return count_cores(gpu->pci.near & plan_.pool) >= std::ranges::count_if(gpus, is_alike);
    };
    return !owns_pool(machine_, job_, plan_.team, policy_, true) &&
           std::ranges::all_of(gpus, has_core);
  }

  // Tries the division on a copy of the plan, and adopts it if it leaves the job no worse off.
  // Otherwise the ranks only exchange their CPUs, or keep them.
  void divide_unless_harmful() {
    Plan divided = plan_;
    if (safe_)
      share_near_cpus(divided);
    else
      assign_cpus(divided, machine_, job_, policy_, gpus_);
    const std::string harm = find_harm(divided, machine_, job_, policy_, counted_gpus());
    if (harm.empty()) {
      plan_ = std::move(divided);
      return list_moves_of_rank();
    }
    plan_.remarks.add(Severity::reason, Code{"division-harms"},
                      "the CPUs are not divided anew, since ", harm);
    if (separate_masks_)
      exchange();
    else
      keep(harm);
  }

  // Gives each rank the near CPUs of its GPU. The CPUs that are near no rank's GPU stay open to all
  // the ranks, so that the job loses none.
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

  void exchange() {
    const Exchange found =
        exchange_among_tasks(plan_, machine_, job_, devices_in(gpus_), counted_gpus());
    if (found.cpus.empty())
      return keep(found.why_not, "; ", how_to_unbind());
    for (size_t row = 0; row < plan_.ranks.size(); ++row) {
      Placement& rank = plan_.ranks[row];
      rank.cpus = found.cpus[row];
      // An option such as --smt may take some of the CPUs away again.
      if (plan_.pool != plan_.team.cpus && rank.cpus.meets(plan_.pool))
        rank.cpus &= plan_.pool;
      rank.cores = count_cores(rank.cpus);
    }
  }

  // Tells the user how to turn off the launcher's own binding. That helps because ranks that their
  // launcher leaves unbound need not exchange anything. A user of srun also has to leave `safe`,
  // which reads --cpu-bind=none as a wish for no binding at all.
  [[nodiscard]] std::string how_to_unbind() const {
    if (job_.launcher != "srun")
      return cat("to have the ranks bound, turn off the binding of ", job_.launcher);
    return cat("to have the ranks bound, give srun --cpu-bind=none",
               safe_ ? " and gpubind --mode normal" : "");
  }

  // Lists where a rank goes if it opens another GPU than the planned one: to that GPU's near CPUs.
  // If its launcher gave the ranks different CPUs, it gets no moves and stays where it is, because
  // even its former CPUs may belong to another rank by then.
  void list_moves_of_rank() {
    if (separate_masks_ || plan_.team.pinned || !policy_.cpus.empty() ||
        !conflicting_setting().empty())
      return;
    const GpuList counted = counted_gpus();
    const NearCpus near(machine_, counted, plan_.pool);
    for (const Gpu* gpu : counted) {
      const CpuSet cpus = near.of({gpu});
      plan_.moves.push_back({gpu, cpus, cpus.count()});
    }
  }

  // Lists the moves for a single process and the workers that it starts. For each GPU, the move
  // leads to its near CPUs, and allows as many OpenMP threads as the GPU's slice has CPUs.
  void list_moves(const CpuSet& pool, const GpuList& gpus) {
    if (gpus.empty())
      return;
    const NearCpus near(machine_, gpus, pool);
    const std::vector<CpuSet> slices = slices_of(machine_, job_, policy_, pool, gpus);
    for (size_t position = 0; position < gpus.size(); ++position)
      plan_.moves.push_back({gpus[position], near.of({gpus[position]}), slices[position].count()});
    plan_.only_workers_move = job_.scheduled;
  }

  // Returns the GPUs among which the pool is shared out. These are the job's GPUs on this node, as
  // far as this process knows them. The GPUs of other jobs count too, unless the pool belongs to
  // this job alone.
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

  // Returns the GPUs in PCI order, each only once, without unknown GPUs and display GPUs.
  static GpuList compute_gpus(GpuList gpus) {
    std::erase_if(gpus, [](const Gpu* gpu) { return gpu == nullptr || gpu->auxiliary; });
    std::ranges::sort(gpus, {}, &Gpu::index);
    gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
    return gpus;
  }

  // Returns the GPUs that the rank may use. Those are the ones planned for it, unless it is the
  // only rank with its visible list and sees all of that list. Then it may use any GPU in the list.
  [[nodiscard]] GpuList used_by(const Placement& rank) const {
    return devices_in(plan_.ranks.size() == 1 && plan_.view == View::all ? gpus_ : rank.gpus);
  }

  void give(const CpuSet& cpus) {
    Placement& own = plan_.ranks[plan_.own_row];
    own.cpus = cpus;
    own.cores = count_cores(cpus);
  }

  // Looks for a setting of the user's that relies on the process staying on its present CPUs.
  // Returns a description of it for the user, or an empty string if there is none.
  [[nodiscard]] std::string_view conflicting_setting() const {
    if (job_.memory.bound && !policy_.memory)
      return "its memory is bound to some NUMA nodes; leave that binding out to have both placed";
    if (job_.program.names_cpus)
      return "OMP_PLACES or a like variable names CPUs; set OMP_PLACES=cores to have it bound";
    return {};
  }

  [[nodiscard]] int count_cores(const CpuSet& cpus) const {
    return static_cast<int>(cores_within(machine_, cpus).size());
  }
  static size_t row_in_job(const Placement& rank) {
    return static_cast<size_t>(rank.rank.value_or(LocalRank{}));
  }

  Plan& plan_;
  const Machine& machine_;
  const Job& job_;
  const Policy& policy_;
  const std::vector<GrantedGpu>& gpus_;
  bool safe_;
  bool separate_masks_; // true if the job launcher has given the ranks different CPUs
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
