#include "planner/exchange.hpp"

#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Something that ranks exchange. A rank gives one up only for another of the same kind.
struct Item {
  std::optional<size_t> holder;
  size_t kind = 0;
};

// Returns the new holder of each item. `fits(level, rank, item)` says whether the item is that good
// for the rank, where level 0 is the best. At each level the ranks first keep the items that they
// hold already, so that nothing changes hands without a gain.
template <class Fits>
std::vector<std::optional<size_t>> redistribute(const std::vector<Item>& items, size_t ranks,
                                                size_t levels, Fits fits) {
  std::vector<std::map<size_t, int>> wanted(ranks); // by each rank, of each kind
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

// The CPUs that change hands together: one core of a rank that has its mask to itself, or else the
// whole mask, since the ranks that share it must stay together on it.
struct Lots {
  std::vector<Item> items;
  std::vector<std::vector<int>> cpus;
};

Lots cut_into_lots(const Machine& machine, const std::vector<Sharers>& groups) {
  Lots lots;
  std::map<std::array<size_t, 4>, size_t> kinds;
  const auto add = [&](const Sharers& group, std::span<const Core> cores) {
    std::vector<int> cpus;
    size_t slow = 0;
    for (const Core& core : cores) {
      cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
      slow += core.slow ? 1 : 0;
    }
    const std::array shape{cpus.size(), cores.size(), slow, group.members.size()};
    const size_t kind = kinds.try_emplace(shape, kinds.size()).first->second;
    for (const size_t rank : group.members) {
      lots.items.push_back({rank, kind});
      lots.cpus.push_back(cpus);
    }
  };
  for (const Sharers& group : groups) {
    const std::vector<Core> cores = cores_within(machine, group.cpus);
    if (group.members.size() > 1)
      add(group, cores);
    else
      for (const Core& core : cores)
        add(group, {&core, 1});
  }
  return lots;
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
  const std::vector<Sharers> groups = group_by_mask(masks);
  const CpuSet known = machine.cpus();
  if (!are_disjoint(groups) ||
      std::ranges::any_of(masks, [&](const CpuSet& mask) { return !mask.within(known); }))
    return masks;
  constexpr size_t levels = 4;
  std::vector<std::array<CpuSet, levels>> wishes;
  for (const GpuList& own : gpus) {
    const CpuSet next_to = cpus_next_to(own);
    const CpuSet socket = machine.socket_cpus(next_to);
    const CpuSet close = near.of(own);
    wishes.push_back({next_to, close & socket, close, socket});
  }
  const Lots lots = cut_into_lots(machine, groups);
  const auto holders =
      redistribute(lots.items, masks.size(), levels, [&](size_t level, size_t rank, size_t lot) {
        return std::ranges::all_of(lots.cpus[lot],
                                   [&](int cpu) { return wishes[rank][level].has(cpu); });
      });
  std::vector<CpuSet> exchanged(masks.size());
  for (size_t lot = 0; lot < holders.size(); ++lot)
    for (const int cpu : lots.cpus[lot])
      exchanged[holders[lot].value_or(0)].add(cpu);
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
  // From the best: all of the mask is next to the GPUs; some of it is; all of it is on their
  // socket; some of it is.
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
