// Divides a pool of cores among ranks. Every core has one owner at a time, and the passes below
// run in this order; each takes only what it says.
//
//  1. Whole domains. On a socket whose GPUs are all the job's, and where some NUMA domain has none
//     of them, each GPU gets whole domains if those divide evenly: its own first.
//  2. Slices. The cores next to the same GPUs are cut into one even slice for each, other jobs'
//     GPUs included, unless the demand has settled their slices already. The slices of the
//     job's spare GPUs go to their neighbours. Ranks that share a GPU split what it got.
//  3. The rest. What is left of those sockets, or of a pool that is the job's own, goes to the
//     ranks with the fewest cores, each taking the nearest.
//  4. Top-up. A rank whose GPU had no core next to it, or that has under half of an even share of
//     the job's own pool, takes cores from the idle ones or from the richest ranks. Ranks with no
//     GPU then split what is idle. With --cpus-per-rank, 3 and 4 become one pass, which trims or
//     tops up each rank to that number.
//  5. Sharing. Ranks that still have no core join the nearest and least crowded one.
//
// Whenever a rank takes one more core, it prefers in turn: one that is not another job's, a near
// one, an idle one, one of the richest rank, and a fast one if it is idle but a slow one if not.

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
    for (const Domain& domain : domains())
      slice(domain);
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

  struct Domain {
    const CpuSet* near;
    std::vector<const Gpu*> gpus; // in PCI order
  };

  // The smallest first, so that a GPU with no known locality takes only what the others leave.
  [[nodiscard]] std::vector<Domain> domains() const {
    std::vector<const Gpu*> gpus = demand_.spare;
    gpus.insert(gpus.end(), demand_.foreign.begin(), demand_.foreign.end());
    for (const auto& [gpu, ranks] : ranks_on_)
      gpus.push_back(gpu);
    std::ranges::sort(gpus, {}, &Gpu::index);
    std::vector<Domain> found;
    for (const Gpu* gpu : gpus) {
      auto domain =
          std::ranges::find_if(found, [&](const Domain& d) { return *d.near == gpu->pci.near; });
      if (domain == found.end())
        domain = found.insert(domain, {&gpu->pci.near, {}});
      domain->gpus.push_back(gpu);
    }
    std::ranges::stable_sort(found, {}, [](const Domain& d) { return d.near->count(); });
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

  void give_whole_domains(const CpuSet& socket) {
    GpuList gpus;
    for (const auto& [gpu, ranks] : ranks_on_)
      if (gpu->pci.near.meets(socket))
        gpus.push_back(gpu);
    const auto slices = deal_domains(machine_, demand_.cores, unowned_cores(&socket), gpus);
    // A rank that asks for less than it would get here is better off next to its GPU.
    for (size_t i = 0; i < slices.size(); ++i)
      if (demand_.per_rank > 0 && demand_.per_rank < slices[i].size() / ranks_on_[gpus[i]].size())
        return;
    for (size_t i = 0; i < slices.size(); ++i) {
      split_among(slices[i], ranks_on_[gpus[i]]);
      for (const size_t rank : ranks_on_[gpus[i]])
        shares_[rank].spread = true;
    }
  }

  std::vector<CoreList> settled_slices(const GpuList& gpus) {
    std::vector<CoreList> slices;
    for (const Gpu* gpu : gpus) {
      const CoreShare& settled = demand_.slices.at(gpu);
      std::erase_if(slices.emplace_back(settled.cores),
                    [&](size_t core) { return owner_[core] != unowned; });
      if (const auto users = ranks_on_.find(gpu); users != ranks_on_.end())
        for (const size_t rank : users->second)
          shares_[rank].spread = settled.spread;
    }
    return slices;
  }

  void slice(const Domain& domain) {
    std::vector<const Gpu*> used;
    std::ranges::copy_if(domain.gpus, std::back_inserter(used),
                         [&](const Gpu* gpu) { return ranks_on_.contains(gpu); });
    const CoreList near = unowned_cores(domain.near);
    const bool too_few = near.size() < domain.gpus.size() && !used.empty();
    const std::vector<const Gpu*>& owners = too_few ? used : domain.gpus;
    std::vector<CoreList> slices;
    CoreList ours;
    size_t next = 0;
    const bool settled = !too_few && std::ranges::all_of(owners, [&](const Gpu* gpu) {
      return demand_.slices.contains(gpu);
    });
    for (CoreList& part : settled ? settled_slices(owners) : split(near, owners.size())) {
      const Gpu* gpu = owners[next++];
      if (std::ranges::count(demand_.foreign, gpu) > 0) {
        for (const size_t core : part)
          give(core, other_job);
        continue;
      }
      ours.insert(ours.end(), part.begin(), part.end());
      slices.push_back(std::move(part));
    }
    if (slices.size() != used.size()) // the slices of spare GPUs go to their neighbours
      slices = split(ours, used.size());
    for (size_t i = 0; i < used.size(); ++i)
      split_among(slices[i], ranks_on_[used[i]]);
  }

  // From the rank's GPUs to each NUMA node, by OS index.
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

  // Orders cores for a rank: other jobs' last, then by NUMA distance, then those next to its GPUs
  // first. Not all of a node's cores are, where the BIOS shows two sockets as one.
  using Remoteness = std::tuple<bool, int, bool>;
  [[nodiscard]] Remoteness remoteness(size_t rank, const std::vector<int>& distance,
                                      size_t core) const {
    const Core& place = demand_.cores[core];
    const auto is_near = [&](const Gpu* gpu) { return gpu->pci.near.has(place.cpus[0]); };
    return {owner_[core] == other_job, distance[place.node],
            std::ranges::none_of(demand_.ranks[rank], is_near)};
  }

  // Brings the rank up to `target` cores: the nearest, and of those the least missed. No other
  // rank is left with fewer than `target`.
  void top_up(size_t rank, size_t target, bool from_other_jobs = false) {
    if (held_[rank].size() >= target)
      return;
    const std::vector<int> distance = distances_from(rank);
    while (held_[rank].size() < target) {
      std::optional<std::tuple<Remoteness, bool, long, bool, long, size_t>> best;
      for (size_t core = 0; core < owner_.size(); ++core) {
        const int owner = owner_[core];
        const size_t wealth = owner >= 0 ? held_[owner].size() : 0;
        if (owner >= 0 ? wealth <= target : owner == other_job && !from_other_jobs)
          continue;
        const auto position = static_cast<long>(core);
        const std::tuple key(remoteness(rank, distance, core), owner >= 0,
                             -static_cast<long>(wealth), demand_.cores[core].slow != (owner >= 0),
                             owner >= 0 ? -position : position, core);
        best = best ? std::min(*best, key) : key;
      }
      if (!best)
        return;
      const size_t chosen = std::get<size_t>(*best);
      shares_[rank].borrowed = shares_[rank].borrowed || owner_[chosen] == other_job;
      give(chosen, static_cast<int>(rank));
    }
  }

  // The poorest ranks get the most, and each gets them from the nodes nearest to it.
  void hand_out(const CpuSet* socket) {
    std::vector<size_t> ranks = gpu_ranks_;
    const auto is_on_socket = [&](const Gpu* gpu) { return gpu->pci.near.meets(*socket); };
    if (socket != nullptr)
      std::erase_if(ranks, [&](size_t rank) {
        return std::ranges::none_of(demand_.ranks[rank], is_on_socket);
      });
    if (ranks.empty())
      return;
    std::map<int, CoreList> by_node;
    std::vector<size_t> due(held_.size());
    using Wealth = std::pair<size_t, size_t>;
    std::priority_queue<Wealth, std::vector<Wealth>, std::greater<>> poorest;
    for (const size_t rank : ranks)
      poorest.emplace(held_[rank].size(), rank);
    for (const size_t core : unowned_cores(socket)) {
      by_node[demand_.cores[core].node].push_back(core);
      const auto [count, rank] = poorest.top();
      poorest.pop();
      poorest.emplace(count + 1, rank);
      ++due[rank];
    }
    std::vector<std::tuple<int, size_t, int>> routes;
    for (const size_t rank : ranks)
      if (due[rank] > 0)
        for (const std::vector<int> distance = distances_from(rank); const auto& node : by_node)
          routes.emplace_back(distance[node.first], rank, node.first);
    std::ranges::sort(routes);
    std::map<int, size_t> taken;
    for (const auto& [distance, rank, node] : routes)
      for (; due[rank] > 0 && taken[node] < by_node[node].size(); --due[rank])
        give(by_node[node][taken[node]++], static_cast<int>(rank));
  }

  void give_the_rest() {
    std::vector<size_t> stranded;
    std::ranges::copy_if(gpu_ranks_, std::back_inserter(stranded),
                         [&](size_t rank) { return held_[rank].empty(); });
    for (const CpuSet& socket : demand_.sockets)
      hand_out(&socket);
    if (demand_.hand_out_all && cpu_ranks_.empty())
      hand_out(nullptr);
    const size_t ours = std::ranges::count_if(
        owner_, [&](int owner) { return owner >= 0 || demand_.hand_out_all; });
    const size_t even = std::max<size_t>(1, ours / held_.size());
    // A lopsided cpuset would starve one rank, and the job runs at the pace of its slowest. Far
    // cores are the lesser evil once a rank has under half of an even share.
    for (const size_t rank : gpu_ranks_)
      if (std::ranges::binary_search(stranded, rank) ||
          (demand_.hand_out_all && 2 * held_[rank].size() < even))
        top_up(rank, even);
    split_among(unowned_cores(), cpu_ranks_);
    for (size_t rank = 0; rank < held_.size(); ++rank)
      top_up(rank, 1);
  }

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

  // Ranks still without a core join the nearest, least crowded one, with hardware threads of
  // their own while those last. Returns the number of ranks on each core.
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
  std::vector<size_t> gpu_ranks_;
  std::vector<size_t> cpu_ranks_;
  std::map<const Gpu*, std::vector<size_t>> ranks_on_;
  std::map<const Gpu*, NodeSet> nodes_near_;
  std::vector<int> owner_;     // of each core: a rank, `unowned` or `other_job`
  std::vector<CoreList> held_; // by each rank
  std::vector<CoreShare> shares_;
};

} // namespace

CoreDivision divide_cores(const Machine& machine, const CoreDemand& demand) {
  return Divider(machine, demand).divide();
}

} // namespace gpubind
