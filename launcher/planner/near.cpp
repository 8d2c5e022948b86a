#include "planner/near.hpp"

namespace gpubind {

NearCpus::NearCpus(const Machine& machine, const GpuList& gpus, const CpuSet& pool) : pool_(pool) {
  CpuSet next_to_any;
  for (const Gpu* gpu : gpus)
    next_to_any |= gpu->pci.near;
  const CpuSet on_empty_sockets = pool - machine.socket_cpus(next_to_any);
  std::vector<CpuSet> masks;
  for (const Gpu* gpu : gpus) {
    const CpuSet unclaimed = machine.socket_cpus(gpu->pci.near) - next_to_any;
    masks.push_back(((gpu->pci.near | unclaimed) & pool) | on_empty_sockets);
  }
  if (masks.empty() || std::ranges::any_of(masks, &CpuSet::empty) ||
      std::ranges::min(cpus_each(masks)) < pool.count() / static_cast<int>(masks.size()))
    return;
  for (size_t position = 0; position < gpus.size(); ++position)
    near_[gpus[position]] = masks[position];
}

CpuSet NearCpus::of(const GpuList& gpus) const {
  CpuSet cpus;
  for (const Gpu* gpu : gpus) {
    const auto found = near_.find(gpu);
    cpus |= found != near_.end() ? found->second : pool_;
  }
  return gpus.empty() ? pool_ : cpus;
}

CpuSet cpus_around(const Machine& machine, const Gpu& gpu) {
  CpuSet unclaimed = machine.socket_cpus(gpu.pci.near);
  for (const Gpu& other : machine.gpus)
    if (!other.auxiliary)
      unclaimed -= other.pci.near;
  return gpu.pci.near | unclaimed;
}

std::vector<Sharers> group_by_mask(const std::vector<CpuSet>& masks) {
  std::vector<Sharers> groups;
  std::map<std::string, size_t> positions;
  for (size_t member = 0; member < masks.size(); ++member) {
    const auto [entry, is_new] = positions.try_emplace(cat(masks[member]), groups.size());
    if (is_new)
      groups.push_back({masks[member], {}});
    groups[entry->second].members.push_back(member);
  }
  return groups;
}

bool are_disjoint(const std::vector<Sharers>& groups) {
  CpuSet taken;
  for (const Sharers& group : groups) {
    if (group.cpus.meets(taken))
      return false;
    taken |= group.cpus;
  }
  return true;
}

std::vector<int> cpus_each(const std::vector<CpuSet>& masks) {
  const std::vector<Sharers> groups = group_by_mask(masks);
  std::vector<int> counts(masks.size(), CpuSet::capacity);
  const auto share = [&](const CpuSet& cpus, const std::vector<size_t>& members) {
    for (const size_t member : members)
      counts[member] = std::min(counts[member], cpus.count() / static_cast<int>(members.size()));
  };
  for (const Sharers& group : groups)
    share(group.cpus, group.members);
  if (are_disjoint(groups))
    return counts;
  // Masks overlap, so each is also looked at together with all those that it overlaps.
  for (const Sharers& group : groups) {
    CpuSet together;
    for (const Sharers& other : groups)
      if (other.cpus.meets(group.cpus))
        together |= other.cpus;
    for (const CpuSet& cpus : {group.cpus, together}) {
      std::vector<size_t> inside;
      for (const Sharers& other : groups)
        if (other.cpus.within(cpus))
          inside.insert(inside.end(), other.members.begin(), other.members.end());
      share(cpus, inside);
    }
  }
  return counts;
}

} // namespace gpubind
