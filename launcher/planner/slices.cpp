#include "planner/cores.hpp"

#include <map>
#include <set>
#include <tuple>

namespace gpubind {
namespace {

// The larger parts go where that ends a part on an L3 border.
std::vector<CoreList> split_alike(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count) {
  const auto is_border = [&](size_t at) {
    return at > 0 && at < cores.size() && pool[cores[at - 1]].cache != pool[cores[at]].cache;
  };
  std::vector<CoreList> parts;
  size_t start = 0;
  for (size_t left = count; left > 0; --left) {
    size_t end = start + (cores.size() - start) / left;
    if ((cores.size() - start) % left != 0 && (end == start || !is_border(end)))
      ++end;
    const auto part = std::span(cores).subspan(start, end - start);
    parts.emplace_back(part.begin(), part.end());
    start = end;
  }
  return parts;
}

using Domains = std::map<int, CoreList>; // by NUMA node

// A few cores may be reserved in some domains and not in others.
bool are_even(const Domains& domains) {
  const auto [least, most] = std::ranges::minmax_element(
      domains, {}, [](const auto& domain) { return domain.second.size(); });
  return 4 * least->second.size() >= 3 * most->second.size();
}

// Each GPU first takes its own domain if there is room, and then the nearest that has some.
std::vector<std::vector<int>> choose_domains(const Machine& machine, const Domains& domains,
                                             const std::vector<int>& homes) {
  const Distances distances(machine);
  const size_t wanted = std::max<size_t>(1, domains.size() / homes.size());
  std::map<int, size_t> room;
  for (const auto& [node, cores] : domains)
    room[node] = std::max<size_t>(1, homes.size() / domains.size());
  std::vector<std::vector<int>> chosen(homes.size());
  const auto take = [&](size_t gpu, int node) {
    chosen[gpu].push_back(node);
    if (--room[node] == 0)
      room.erase(node);
  };
  for (size_t gpu = 0; gpu < homes.size(); ++gpu)
    if (room.contains(homes[gpu]))
      take(gpu, homes[gpu]);
  for (size_t gpu = 0; gpu < homes.size(); ++gpu) {
    // Firmware often calls all the domains of a socket equally far. Neighbours in an aligned pair
    // or quad of numbers are neighbours on the chip.
    const auto remoteness = [&](const auto& domain) {
      return std::pair(distances.between({homes[gpu]}, domain.first), homes[gpu] ^ domain.first);
    };
    while (chosen[gpu].size() < wanted)
      take(gpu, std::ranges::min_element(room, {}, remoteness)->first);
    std::ranges::sort(chosen[gpu]);
  }
  // GPUs with the same home are alike, so their domains may as well run in order.
  for (size_t a = 0; a < homes.size(); ++a)
    for (size_t b = a + 1; b < homes.size(); ++b)
      if (homes[a] == homes[b] && chosen[b] < chosen[a])
        std::swap(chosen[a], chosen[b]);
  return chosen;
}

// Cores that follow each other on one socket or in one domain, and the number of parts they make.
struct Group {
  CoreList cores;
  size_t parts = 0;
};

// Empty unless there are several groups, and even parts can end on all their borders.
std::vector<Group> group_by(int Core::*place, const std::vector<Core>& pool, const CoreList& cores,
                            size_t count) {
  std::vector<Group> groups;
  for (const size_t core : cores) {
    if (groups.empty() || pool[groups.back().cores[0]].*place != pool[core].*place)
      groups.emplace_back();
    groups.back().cores.push_back(core);
  }
  if (groups.size() < 2 || groups.size() > count || count > cores.size())
    return {};
  const auto fast_in = [&](const CoreList& list) -> size_t {
    return std::ranges::count_if(list, [&](size_t core) { return !pool[core].slow; });
  };
  const size_t size = cores.size() / count;
  const size_t fast_size = fast_in(cores) / count;
  std::vector<size_t> most;
  size_t used = 0;
  for (Group& group : groups) {
    const size_t fast = fast_in(group.cores);
    group.parts =
        std::max((group.cores.size() + size) / (size + 1), (fast + fast_size) / (fast_size + 1));
    most.push_back(std::min(group.cores.size() / size, fast_size > 0 ? fast / fast_size : count));
    used += group.parts;
    if (group.parts > most.back())
      return {};
  }
  for (size_t i = 0; i < groups.size(); ++i)
    for (; used < count && groups[i].parts < most[i]; ++used)
      ++groups[i].parts;
  return used == count ? groups : std::vector<Group>{};
}

std::vector<CoreList> split_mixed(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count) {
  CoreList fast;
  CoreList slow;
  for (const size_t core : cores)
    (pool[core].slow ? slow : fast).push_back(core);
  if (fast.empty() || slow.empty() || count == 0)
    return split_alike(pool, cores, count);
  std::vector<CoreList> parts = split_alike(pool, fast, count);
  // The odd slow cores go first to the parts that missed an odd fast one.
  std::vector<size_t> due(count, slow.size() / count);
  size_t odd = slow.size() % count;
  for (const size_t size : {fast.size() / count, fast.size() / count + 1})
    for (size_t part = 0; part < count && odd > 0; ++part)
      if (parts[part].size() == size) {
        ++due[part];
        --odd;
      }
  size_t next = 0;
  for (size_t part = 0; part < count; ++part)
    for (; due[part] > 0; --due[part])
      parts[part].push_back(slow[next++]);
  return parts;
}

} // namespace

std::vector<CoreList> split_cores(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count) {
  std::vector<CoreList> parts;
  for (const auto place : {&Core::package, &Core::node}) {
    for (const Group& group : group_by(place, pool, cores, count))
      std::ranges::move(split_cores(pool, group.cores, group.parts), std::back_inserter(parts));
    if (!parts.empty())
      return parts;
  }
  return split_mixed(pool, cores, count);
}

std::vector<CoreList> deal_domains(const Machine& machine, const std::vector<Core>& pool,
                                   const CoreList& socket, const GpuList& gpus) {
  Domains domains;
  for (const size_t core : socket)
    domains[pool[core].node].push_back(core);
  std::vector<int> homes;
  for (const Gpu* gpu : gpus) {
    const NodeSet near = machine.nodes_of(gpu->pci.near);
    if (near.count() != 1 || !domains.contains(*near.begin()))
      return {};
    homes.push_back(*near.begin());
  }
  if (homes.empty() || std::set(homes.begin(), homes.end()).size() == domains.size() ||
      (domains.size() % homes.size() != 0 && homes.size() % domains.size() != 0) ||
      !are_even(domains))
    return {};

  const auto chosen = choose_domains(machine, domains, homes);
  std::vector<CoreList> slices(gpus.size());
  for (const auto& [node, cores] : domains) {
    const auto parts = split_cores(pool, cores, std::max<size_t>(1, homes.size() / domains.size()));
    auto part = parts.begin();
    for (size_t gpu = 0; gpu < gpus.size(); ++gpu)
      if (std::ranges::count(chosen[gpu], node) > 0) {
        slices[gpu].insert(slices[gpu].end(), part->begin(), part->end());
        ++part;
      }
  }
  return slices;
}

} // namespace gpubind
