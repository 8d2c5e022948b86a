// Divides a pool of cores among ranks. At any time a core belongs to one rank, to another job, or
// to nobody, in which case we call it idle. The following passes run in order, and each touches
// only the cores that its description names.
//
//  1. Whole domains. This applies to a socket whose GPUs all belong to the job, and on which some
//     NUMA domain has no GPU next to it. If the domains divide evenly among the GPUs, each GPU gets
//     whole domains, beginning with its own if that is still free.
//  2. Slices. The cores that are next to the same GPUs are cut into even slices, one for each of
//     those GPUs, unless the caller has fixed the slices in advance. The GPUs of other jobs get
//     slices too, and we leave those alone. The slice of a GPU that the job has but does not use
//     goes to its neighbours. Ranks that share a GPU split its slice.
//  3. The rest. Cores may still be idle on a socket whose GPUs all belong to the job, or anywhere
//     in a pool that the job has to itself. The ranks that have the fewest cores get them, and each
//     takes the nearest.
//  4. Top-up. A rank is brought up to an even share if its GPU had no core next to it, or if it has
//     less than half of an even share of a pool that the job has to itself. It takes idle cores, or
//     cores from the ranks that have the most. Ranks with no GPU then split the cores that are
//     still idle. With --cpus-per-rank, passes 3 and 4 are replaced by one pass, which trims or
//     tops up each rank to that number.
//  5. Sharing. A rank that still has no core shares the nearest one with other ranks. Of equally
//     near cores it takes the least crowded.
//
// For example, take one socket with 16 cores and two GPUs, both next to all the cores. A job that
// has only the first GPU, and runs two ranks on it, shares the node with other jobs. Pass 2 cuts
// two slices of 8 cores, leaves the second for whoever has the other GPU, and gives each rank 4
// cores of the first. The other passes find nothing to do.

#include "planner/cores.hpp"

#include <map>
#include <numeric>
#include <queue>
#include <tuple>

namespace gpubind {
namespace {

class Divider {
public:
  Divider(const Machine& machine, const CoreDemand& demand)
      : machine_(machine), demand_(demand), distances_(machine),
        owner_(demand.cores.size(), unowned), held_(demand.ranks.size()),
        shares_(demand.ranks.size()) {
    for (size_t rank = 0; rank < demand.ranks.size(); ++rank) {
      (demand.ranks[rank].empty() ? cpu_ranks_ : gpu_ranks_).push_back(rank);
      for (const Gpu* gpu : demand.ranks[rank])
        ranks_on_[gpu].push_back(rank);
    }
  }

  CoreDivision divide() {
    for (const CpuSet& socket : demand_.sockets)
      give_whole_domains(socket);
    for (const NearGroup& group : near_groups())
      slice(group);
    if (demand_.per_rank > 0)
      give_exact_counts();
    else
      give_the_rest();
    std::vector<size_t> users = share_when_short();
    return {std::move(shares_), std::move(users),
            static_cast<size_t>(std::ranges::count(owner_, unowned))};
  }

private:
  static constexpr int unowned = -1;
  static constexpr int other_job = -2;

  // GPUs that are next to exactly the same CPUs, which are `near`.
  struct NearGroup {
    const CpuSet* near;
    std::vector<const Gpu*> gpus; // in PCI order
  };

  // Groups all the GPUs, those of other jobs included, by the CPUs next to them. The groups with
  // the fewest CPUs come first. A GPU whose place is not known counts as next to every CPU, so it
  // comes last, and takes only the cores that the others leave.
  [[nodiscard]] std::vector<NearGroup> near_groups() const {
    std::vector<const Gpu*> gpus = demand_.spare;
    gpus.insert(gpus.end(), demand_.other_jobs_gpus.begin(), demand_.other_jobs_gpus.end());
    for (const auto& [gpu, ranks] : ranks_on_)
      gpus.push_back(gpu);
    std::ranges::sort(gpus, {}, &Gpu::index);
    std::vector<NearGroup> found;
    for (const Gpu* gpu : gpus) {
      auto group =
          std::ranges::find_if(found, [&](const NearGroup& d) { return *d.near == gpu->pci.near; });
      if (group == found.end())
        group = found.insert(group, {&gpu->pci.near, {}});
      group->gpus.push_back(gpu);
    }
    std::ranges::stable_sort(found, {}, [](const NearGroup& d) { return d.near->count(); });
    return found;
  }

  [[nodiscard]] CoreList unowned_cores(const CpuSet* within = nullptr) const {
    CoreList list;
    for (size_t core = 0; core < owner_.size(); ++core)
      if (owner_[core] == unowned &&
          (within == nullptr || within->has(demand_.cores[core].cpus[0])))
        list.push_back(core);
    return list;
  }

  [[nodiscard]] std::vector<CoreList> split(const CoreList& cores, size_t count) const {
    return split_cores(demand_.cores, cores, count);
  }

  void give(size_t core, int owner) {
    if (owner_[core] >= 0)
      std::erase(held_[owner_[core]], core);
    owner_[core] = owner;
    if (owner >= 0)
      held_[owner].push_back(core);
  }

  void split_among(const CoreList& cores, const std::vector<size_t>& ranks) {
    const std::vector<CoreList> parts = split(cores, ranks.size());
    for (size_t i = 0; i < ranks.size(); ++i)
      for (const size_t core : parts[i])
        give(core, static_cast<int>(ranks[i]));
  }

  // Pass 1, for one socket.
  void give_whole_domains(const CpuSet& socket) {
    GpuList gpus;
    for (const auto& [gpu, ranks] : ranks_on_)
      if (gpu->pci.near.meets(socket))
        gpus.push_back(gpu);
    const auto slices = deal_domains(machine_, demand_.cores, unowned_cores(&socket), gpus);
    // If --cpus-per-rank asks for fewer cores than a rank would get here, skip this pass. The rank
    // is better off with a few cores next to its GPU than with a part of some other domain.
    for (size_t i = 0; i < slices.size(); ++i)
      if (demand_.per_rank > 0 && demand_.per_rank < slices[i].size() / ranks_on_[gpus[i]].size())
        return;
    for (size_t i = 0; i < slices.size(); ++i) {
      split_among(slices[i], ranks_on_[gpus[i]]);
      for (const size_t rank : ranks_on_[gpus[i]])
        shares_[rank].spread = true;
    }
  }

  // Returns the slices that the caller has fixed for these GPUs, less any cores that are taken.
  std::vector<CoreList> fixed_slices(const GpuList& gpus) {
    std::vector<CoreList> slices;
    for (const Gpu* gpu : gpus) {
      const CoreShare& fixed = demand_.slices.at(gpu);
      std::erase_if(slices.emplace_back(fixed.cores),
                    [&](size_t core) { return owner_[core] != unowned; });
      if (const auto users = ranks_on_.find(gpu); users != ranks_on_.end())
        for (const size_t rank : users->second)
          shares_[rank].spread = fixed.spread;
    }
    return slices;
  }

  // Pass 2, for one group of GPUs.
  void slice(const NearGroup& group) {
    std::vector<const Gpu*> used;
    std::ranges::copy_if(group.gpus, std::back_inserter(used),
                         [&](const Gpu* gpu) { return ranks_on_.contains(gpu); });
    const CoreList near = unowned_cores(group.near);
    // If there is not even one core for each GPU, only the GPUs that have ranks get a slice.
    const bool too_few = near.size() < group.gpus.size() && !used.empty();
    const std::vector<const Gpu*>& owners = too_few ? used : group.gpus;
    std::vector<CoreList> slices;
    CoreList ours;
    size_t next = 0;
    const bool fixed = !too_few && std::ranges::all_of(owners, [&](const Gpu* gpu) {
      return demand_.slices.contains(gpu);
    });
    for (CoreList& part : fixed ? fixed_slices(owners) : split(near, owners.size())) {
      const Gpu* gpu = owners[next++];
      if (std::ranges::count(demand_.other_jobs_gpus, gpu) > 0) {
        for (const size_t core : part)
          give(core, other_job);
        continue;
      }
      ours.insert(ours.end(), part.begin(), part.end());
      slices.push_back(std::move(part));
    }
    // If some of the job's GPUs have no rank, cut the job's cores again, among only the used GPUs.
    if (slices.size() != used.size())
      slices = split(ours, used.size());
    for (size_t i = 0; i < used.size(); ++i)
      split_among(slices[i], ranks_on_[used[i]]);
  }

  // Returns the distance from the rank's GPUs to each NUMA node, indexed by the kernel's number for
  // the node. For a rank with no GPU, all the distances are 0.
  [[nodiscard]] std::vector<int> distances_from(size_t rank) {
    NodeSet from;
    for (const Gpu* gpu : demand_.ranks[rank]) {
      const auto [known, added] = nodes_near_.try_emplace(gpu);
      if (added)
        known->second = machine_.nodes_of(gpu->pci.near);
      from |= known->second;
    }
    std::vector<int> table(std::ranges::max(machine_.nodes, {}, &NumaNode::id).id + 1);
    for (const NumaNode& node : machine_.nodes)
      table[node.id] = from.empty() ? 0 : distances_.between(from, node.id);
    return table;
  }

  // A key that sorts cores from the best for a rank to the worst. The cores of other jobs come
  // last. The rest are sorted by NUMA distance, and at the same distance the cores next to the
  // rank's GPUs come first. That last test matters where the BIOS shows two sockets as one NUMA
  // node, since only some of that node's cores are then next to a GPU.
  using Remoteness = std::tuple<bool, int, bool>;
  [[nodiscard]] Remoteness remoteness(size_t rank, const std::vector<int>& distance,
                                      size_t core) const {
    const Core& place = demand_.cores[core];
    const auto is_near = [&](const Gpu* gpu) { return gpu->pci.near.has(place.cpus[0]); };
    return {owner_[core] == other_job, distance[place.node],
            std::ranges::none_of(demand_.ranks[rank], is_near)};
  }

  // Gives the rank more cores, one at a time, until it has `target` or there are none to take. It
  // takes a core from another rank only if that leaves the other rank with at least `target`.
  //
  // To choose each core, it applies these preferences in order:
  //  - a core that is not another job's;
  //  - a near core;
  //  - an idle core, or else a core of the rank that has the most;
  //  - a fast core if the core is idle, but a slow one if another rank has to give it up;
  //  - the first idle core, or the last core of the other rank.
  void top_up(size_t rank, size_t target, bool from_other_jobs = false) {
    if (held_[rank].size() >= target)
      return;
    const std::vector<int> distance = distances_from(rank);
    while (held_[rank].size() < target) {
      std::optional<std::tuple<Remoteness, bool, long, bool, long, size_t>> best;
      for (size_t core = 0; core < owner_.size(); ++core) {
        const int owner = owner_[core];
        const size_t owner_count = owner >= 0 ? held_[owner].size() : 0;
        if (owner >= 0 ? owner_count <= target : owner == other_job && !from_other_jobs)
          continue;
        const auto position = static_cast<long>(core);
        const std::tuple key(
            remoteness(rank, distance, core), owner >= 0, -static_cast<long>(owner_count),
            demand_.cores[core].slow != (owner >= 0), owner >= 0 ? -position : position, core);
        best = best ? std::min(*best, key) : key;
      }
      if (!best)
        return;
      const size_t chosen = std::get<size_t>(*best);
      shares_[rank].borrowed = shares_[rank].borrowed || owner_[chosen] == other_job;
      give(chosen, static_cast<int>(rank));
    }
  }

  // Pass 3. Hands out the idle cores of `socket` to the ranks whose GPUs are on it. If `socket` is
  // null, hands out all idle cores to all the ranks that have GPUs.
  void hand_out(const CpuSet* socket) {
    std::vector<size_t> ranks = gpu_ranks_;
    const auto is_on_socket = [&](const Gpu* gpu) { return gpu->pci.near.meets(*socket); };
    if (socket != nullptr)
      std::erase_if(ranks, [&](size_t rank) {
        return std::ranges::none_of(demand_.ranks[rank], is_on_socket);
      });
    if (ranks.empty())
      return;
    // First count how many cores each rank is due, by counting each idle core for the rank that has
    // the fewest so far.
    std::map<int, CoreList> by_node;
    std::vector<size_t> due(held_.size());
    using CountAndRank = std::pair<size_t, size_t>;
    std::priority_queue<CountAndRank, std::vector<CountAndRank>, std::greater<>> fewest_first;
    for (const size_t rank : ranks)
      fewest_first.emplace(held_[rank].size(), rank);
    for (const size_t core : unowned_cores(socket)) {
      by_node[demand_.cores[core].node].push_back(core);
      const auto [count, rank] = fewest_first.top();
      fewest_first.pop();
      fewest_first.emplace(count + 1, rank);
      ++due[rank];
    }
    // Then choose the cores. Go through all pairs of a rank and a NUMA node, the nearest pair
    // first, and let the rank take from that node what it is still due.
    std::vector<std::tuple<int, size_t, int>> pairs;
    for (const size_t rank : ranks)
      if (due[rank] > 0)
        for (const std::vector<int> distance = distances_from(rank); const auto& node : by_node)
          pairs.emplace_back(distance[node.first], rank, node.first);
    std::ranges::sort(pairs);
    std::map<int, size_t> taken;
    for (const auto& [distance, rank, node] : pairs)
      for (; due[rank] > 0 && taken[node] < by_node[node].size(); --due[rank])
        give(by_node[node][taken[node]++], static_cast<int>(rank));
  }

  // Passes 3 and 4, without --cpus-per-rank.
  void give_the_rest() {
    std::vector<size_t> without_cores;
    std::ranges::copy_if(gpu_ranks_, std::back_inserter(without_cores),
                         [&](size_t rank) { return held_[rank].empty(); });
    for (const CpuSet& socket : demand_.sockets)
      hand_out(&socket);
    if (demand_.hand_out_all && cpu_ranks_.empty())
      hand_out(nullptr);
    const size_t ours = std::ranges::count_if(
        owner_, [&](int owner) { return owner >= 0 || demand_.hand_out_all; });
    const size_t even = std::max<size_t>(1, ours / held_.size());
    // If the job's CPUs are mostly on one socket, a rank on the other may have very few, and a job
    // runs at the pace of its slowest rank. So once a rank has less than half of an even share, far
    // cores do less harm than too few cores.
    for (const size_t rank : gpu_ranks_)
      if (std::ranges::binary_search(without_cores, rank) ||
          (demand_.hand_out_all && 2 * held_[rank].size() < even))
        top_up(rank, even);
    split_among(unowned_cores(), cpu_ranks_);
    for (size_t rank = 0; rank < held_.size(); ++rank)
      top_up(rank, 1);
  }

  // Replaces passes 3 and 4 under --cpus-per-rank. A rank may take cores from the slices of other
  // jobs here, if it cannot reach its count in any other way.
  void give_exact_counts() {
    const auto trim = [&](const std::vector<size_t>& ranks) {
      for (const size_t rank : ranks)
        while (held_[rank].size() > demand_.per_rank)
          give(held_[rank].back(), unowned);
    };
    trim(gpu_ranks_);
    for (const size_t rank : gpu_ranks_)
      top_up(rank, demand_.per_rank, true);
    split_among(unowned_cores(), cpu_ranks_);
    trim(cpu_ranks_);
    for (const size_t rank : cpu_ranks_)
      top_up(rank, demand_.per_rank, true);
  }

  // Pass 5. Each rank that still has no core joins the nearest one, and of equally near cores the
  // least crowded. This also fills in every rank's share. Returns the number of ranks on each core.
  std::vector<size_t> share_when_short() {
    std::vector<std::vector<size_t>> users(owner_.size());
    for (size_t core = 0; core < owner_.size(); ++core)
      if (owner_[core] >= 0)
        users[core].push_back(owner_[core]);
    CoreList all(owner_.size());
    std::iota(all.begin(), all.end(), 0);
    for (size_t rank = 0; rank < held_.size(); ++rank) {
      if (!held_[rank].empty())
        continue;
      const std::vector<int> distance = distances_from(rank);
      const size_t nearest = std::ranges::min(all, {}, [&](size_t core) {
        return std::tuple(remoteness(rank, distance, core), users[core].size());
      });
      users[nearest].push_back(rank);
    }
    std::vector<size_t> counts(users.size());
    for (size_t core = 0; core < users.size(); ++core) {
      record_use(core, users[core]);
      counts[core] = users[core].size();
    }
    return counts;
  }

  // Adds the core to the share of each rank in `users`. If the core has a hardware thread for each
  // of these ranks, they divide its threads. Otherwise every one of them gets all the threads.
  void record_use(size_t core, const std::vector<size_t>& users) {
    const std::vector<int>& threads = demand_.cores[core].cpus;
    for (size_t user = 0; user < users.size(); ++user) {
      CoreShare& share = shares_[users[user]];
      share.cores.push_back(core);
      for (size_t thread = 0; thread < threads.size(); ++thread)
        if (users.size() > threads.size() || thread * users.size() / threads.size() == user)
          share.cpus.add(threads[thread]);
    }
  }

  const Machine& machine_;
  const CoreDemand& demand_;
  Distances distances_;
  std::vector<size_t> gpu_ranks_; // the ranks that have GPUs
  std::vector<size_t> cpu_ranks_; // the ranks that have none
  std::map<const Gpu*, std::vector<size_t>> ranks_on_;
  std::map<const Gpu*, NodeSet> nodes_near_; // a cache for `distances_from`
  std::vector<int> owner_;                   // for each core: a rank, `unowned` or `other_job`
  std::vector<CoreList> held_;               // for each rank: the cores that it owns
  std::vector<CoreShare> shares_;
};

} // namespace

CoreDivision divide_cores(const Machine& machine, const CoreDemand& demand) {
  return Divider(machine, demand).divide();
}

} // namespace gpubind
