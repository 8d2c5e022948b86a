#include "planner/exchange.hpp"

#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Something that ranks exchange, such as a core or a group of GPUs. A rank gives up an item only in
// return for another of the same kind.
struct Item {
  std::optional<size_t> holder;
  size_t kind = 0;
};

// Hands the items out again, so that each rank ends up with as many of each kind as it had. Returns
// the new holder of each item.
//
// `fits(level, rank, item)` says whether the item meets the rank's preference number `level`, where
// 0 is the best. For cores, level 0 is "next to the rank's GPU". The levels are tried in order. At
// each level, the ranks first keep the fitting items that they hold already, so that no item
// changes hands without a gain. Then each rank in turn takes fitting items that are still free.
// After the last level there is one more round, in which every item fits.
template <class Fits>
std::vector<std::optional<size_t>> redistribute(const std::vector<Item>& items, size_t ranks,
                                                size_t levels, Fits fits) {
  // For each rank and each kind, this counts the items that the rank still has to get.
  std::vector<std::map<size_t, int>> wanted(ranks);
  for (const Item& item : items)
    if (item.holder)
      ++wanted[*item.holder][item.kind];
  std::vector<std::optional<size_t>> holders(items.size());
  for (size_t level = 0; level <= levels; ++level) {
    const auto offer = [&](size_t item, size_t rank) {
      if (holders[item])
        return;
      int& count = wanted[rank][items[item].kind];
      if (count > 0 && (level == levels || fits(level, rank, item))) {
        holders[item] = rank;
        --count;
      }
    };
    for (size_t item = 0; item < items.size(); ++item)
      if (const std::optional<size_t> holder = items[item].holder)
        offer(item, *holder);
    for (size_t rank = 0; rank < ranks; ++rank)
      for (size_t item = 0; item < items.size(); ++item)
        offer(item, rank);
  }
  return holders;
}

// The CPUs of all the ranks, cut into bundles that change hands as a whole. `cpus[i]` are the CPUs
// of `items[i]`.
struct CpuBundles {
  std::vector<Item> items;
  std::vector<std::vector<int>> cpus;
};

// If a rank has its mask to itself, each of its cores is one bundle. A mask that several ranks
// share must stay in one piece, so it is listed whole, once for each of those ranks. Two bundles
// are of the same kind if they have the same numbers of CPUs, cores, slow cores and ranks.
CpuBundles cut_into_bundles(const Machine& machine, const std::vector<MaskGroup>& groups) {
  CpuBundles bundles;
  std::map<std::array<size_t, 4>, size_t> kinds;
  const auto add = [&](const MaskGroup& group, std::span<const Core> cores) {
    std::vector<int> cpus;
    size_t slow = 0;
    for (const Core& core : cores) {
      cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
      slow += core.slow ? 1 : 0;
    }
    const std::array shape{cpus.size(), cores.size(), slow, group.members.size()};
    const size_t kind = kinds.try_emplace(shape, kinds.size()).first->second;
    for (const size_t rank : group.members) {
      bundles.items.push_back({rank, kind});
      bundles.cpus.push_back(cpus);
    }
  };
  for (const MaskGroup& group : groups) {
    const std::vector<Core> cores = cores_within(machine, group.cpus);
    if (group.members.size() > 1)
      add(group, cores);
    else
      for (const Core& core : cores)
        add(group, {&core, 1});
  }
  return bundles;
}

} // namespace

bool moves_away(const NearCpus& near, const GpuList& gpus, const CpuSet& before,
                const CpuSet& after) {
  const CpuSet close = near.of(gpus);
  const int had = (before & close).count();
  const int has = (after & close).count();
  return has < had && has * before.count() < had * after.count();
}

std::vector<CpuSet> exchange_cpus(const Machine& machine, const NearCpus& near,
                                  const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& gpus) {
  const std::vector<MaskGroup> groups = group_by_mask(masks);
  const CpuSet known = machine.cpus();
  if (!are_disjoint(groups) ||
      std::ranges::any_of(masks, [&](const CpuSet& mask) { return !mask.within(known); }))
    return masks;
  // From the best to the worst, a rank would like: CPUs next to its GPUs, near CPUs on their
  // socket, any of their near CPUs, and any CPUs on their socket.
  constexpr size_t levels = 4;
  std::vector<std::array<CpuSet, levels>> preferences;
  for (const GpuList& own : gpus) {
    const CpuSet next_to = cpus_next_to(own);
    const CpuSet socket = machine.socket_cpus(next_to);
    const CpuSet close = near.of(own);
    preferences.push_back({next_to, close & socket, close, socket});
  }
  const CpuBundles bundles = cut_into_bundles(machine, groups);
  const auto holders = redistribute(
      bundles.items, masks.size(), levels, [&](size_t level, size_t rank, size_t bundle) {
        return std::ranges::all_of(bundles.cpus[bundle],
                                   [&](int cpu) { return preferences[rank][level].has(cpu); });
      });
  std::vector<CpuSet> exchanged(masks.size());
  for (size_t bundle = 0; bundle < holders.size(); ++bundle)
    for (const int cpu : bundles.cpus[bundle])
      exchanged[holders[bundle].value_or(0)].add(cpu);
  return exchanged;
}

std::vector<size_t> exchange_gpus(const Machine& machine, const std::vector<CpuSet>& masks,
                                  const std::vector<GpuList>& choices) {
  std::vector<Item> items;
  std::vector<std::array<CpuSet, 2>> places;
  for (const GpuList& gpus : choices) {
    items.push_back({items.size() < masks.size() ? std::optional(items.size()) : std::nullopt});
    const CpuSet next_to = cpus_next_to(gpus);
    places.push_back({next_to, machine.socket_cpus(next_to)});
  }
  // There are four levels, from the best to the worst: all of the rank's CPUs are next to the GPUs,
  // some of them are, all of them are on the GPUs' socket, and some of them are.
  const auto holders =
      redistribute(items, masks.size(), 4, [&](size_t level, size_t rank, size_t choice) {
        const CpuSet& place = places[choice][level / 2];
        return level % 2 == 0 ? masks[rank].within(place) : masks[rank].meets(place);
      });
  std::vector<size_t> chosen(masks.size());
  for (size_t choice = 0; choice < holders.size(); ++choice)
    if (const std::optional<size_t> rank = holders[choice])
      chosen[*rank] = choice;
  return chosen;
}

} // namespace gpubind
