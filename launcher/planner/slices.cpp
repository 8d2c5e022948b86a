// Cuts a list of cores into even parts that follow the hardware: a part ends on the border of a
// socket, a NUMA domain or an L3 cache where it can. cores.hpp declares the two entry points.
//
// For example, take 12 cores, of which 8 are in one domain and 4 in another. For three parts,
// `split_cores` cuts the first domain into two parts of 4 cores, and makes the second domain the
// third part. For two parts, an even cut matters more than the border, so each part has 6 cores.

#include "planner/cores.hpp"

#include <map>
#include <set>
#include <tuple>

namespace gpubind {
namespace {

// Cuts cores of one speed into `count` runs that differ by one core at most. The larger runs come
// first, except where a smaller run would end on the border of an L3 cache. So 7 cores are cut into
// 4 and 3, but into 3 and 4 if the first cache holds 3 of them.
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

using Domains = std::map<int, CoreList>; // the cores of each NUMA node

// Returns whether the domains are about the same size, which means that the smallest has at least
// three quarters of the cores of the largest. They need not be equal, because a few cores may be
// reserved in some domains and not in others.
bool are_even(const Domains& domains) {
  const auto [least, most] = std::ranges::minmax_element(
      domains, {}, [](const auto& domain) { return domain.second.size(); });
  return 4 * least->second.size() >= 3 * most->second.size();
}

// Chooses the NUMA domains for each GPU. `own_nodes[i]` is the domain next to GPU i. Each GPU first
// takes its own domain, if that has room for one more GPU. Then each takes the nearest domains that
// still have room, until it has its share.
std::vector<std::vector<int>> choose_domains(const Machine& machine, const Domains& domains,
                                             const std::vector<int>& own_nodes) {
  const Distances distances(machine);
  const size_t wanted = std::max<size_t>(1, domains.size() / own_nodes.size());
  std::map<int, size_t> room; // how many more GPUs each domain can take
  for (const auto& [node, cores] : domains)
    room[node] = std::max<size_t>(1, own_nodes.size() / domains.size());
  std::vector<std::vector<int>> chosen(own_nodes.size());
  const auto take = [&](size_t gpu, int node) {
    chosen[gpu].push_back(node);
    if (--room[node] == 0)
      room.erase(node);
  };
  for (size_t gpu = 0; gpu < own_nodes.size(); ++gpu)
    if (room.contains(own_nodes[gpu]))
      take(gpu, own_nodes[gpu]);
  for (size_t gpu = 0; gpu < own_nodes.size(); ++gpu) {
    // Firmware often reports the same distance between all the domains of a socket. But domains in
    // an aligned pair of numbers, such as 2 and 3, are neighbours on the chip, and so are those in
    // an aligned four, such as 0 to 3. The XOR of two numbers is smallest for such neighbours.
    const auto remoteness = [&](const auto& domain) {
      return std::pair(distances.between({own_nodes[gpu]}, domain.first),
                       own_nodes[gpu] ^ domain.first);
    };
    while (chosen[gpu].size() < wanted)
      take(gpu, std::ranges::min_element(room, {}, remoteness)->first);
    std::ranges::sort(chosen[gpu]);
  }
  // Two GPUs next to the same domain can swap what they got at no cost, so give the lower domains
  // to the earlier GPU.
  for (size_t a = 0; a < own_nodes.size(); ++a)
    for (size_t b = a + 1; b < own_nodes.size(); ++b)
      if (own_nodes[a] == own_nodes[b] && chosen[b] < chosen[a])
        std::swap(chosen[a], chosen[b]);
  return chosen;
}

// Consecutive cores on one socket or in one domain, and the number of parts to cut them into.
struct Group {
  CoreList cores;
  size_t parts = 0;
};

// Groups the cores by socket or by domain, as `place` says, and shares the `count` parts out among
// the groups. Returns an empty list if there is only one group, or if the parts cannot be even
// without one of them spanning two groups.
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
  // Every part must have `size` cores or one more, and `fast_size` fast cores or one more. That
  // gives each group a least and a greatest number of parts. Start each group at its least number,
  // and then raise the numbers until they add up to `count`.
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

// Cuts cores that may differ in speed into `count` parts. The fast and the slow cores are divided
// separately, so that every part gets its share of the fast ones.
std::vector<CoreList> split_mixed(const std::vector<Core>& pool, const CoreList& cores,
                                  size_t count) {
  CoreList fast;
  CoreList slow;
  for (const size_t core : cores)
    (pool[core].slow ? slow : fast).push_back(core);
  if (fast.empty() || slow.empty() || count == 0)
    return split_alike(pool, cores, count);
  std::vector<CoreList> parts = split_alike(pool, fast, count);
  // If the slow cores do not divide evenly, the extra ones go first to the parts that got no extra
  // fast core. That keeps the sizes of the parts within one core of each other.
  std::vector<size_t> due(count, slow.size() / count);
  size_t extra = slow.size() % count;
  for (const size_t size : {fast.size() / count, fast.size() / count + 1})
    for (size_t part = 0; part < count && extra > 0; ++part)
      if (parts[part].size() == size) {
        ++due[part];
        --extra;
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
  std::vector<int> own_nodes;
  for (const Gpu* gpu : gpus) {
    const NodeSet near = machine.nodes_of(gpu->pci.near);
    if (near.count() != 1 || !domains.contains(*near.begin()))
      return {};
    own_nodes.push_back(*near.begin());
  }
  if (own_nodes.empty() || std::set(own_nodes.begin(), own_nodes.end()).size() == domains.size() ||
      (domains.size() % own_nodes.size() != 0 && own_nodes.size() % domains.size() != 0) ||
      !are_even(domains))
    return {};

  const auto chosen = choose_domains(machine, domains, own_nodes);
  std::vector<CoreList> slices(gpus.size());
  for (const auto& [node, cores] : domains) {
    const auto parts =
        split_cores(pool, cores, std::max<size_t>(1, own_nodes.size() / domains.size()));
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
