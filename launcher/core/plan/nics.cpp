#include "core/plan/nics.hpp"

#include <limits>
#include <map>
#include <tuple>

namespace gpubind {
namespace {

// Lower is nearer: first by NUMA distance, then by the PCI bridges that the two share.
using Remoteness = std::pair<int, int>;

class NicChooser {
public:
  explicit NicChooser(const Machine& machine)
      : machine_(machine), distances_(machine), load_(machine.nics.size()) {
    for (const Nic& nic : machine.nics)
      nic_nodes_.push_back(machine.nodes_of(nic.pci.near));
  }

  const std::vector<Remoteness>& from_gpu(const Gpu& gpu) {
    const auto [known, added] = from_gpu_.try_emplace(&gpu);
    if (added)
      known->second = measure(machine_.nodes_of(gpu.pci.near), &gpu.pci);
    return known->second;
  }

  [[nodiscard]] std::vector<Remoteness> measure(const NodeSet& nodes, const PciDevice* gpu) const {
    std::vector<Remoteness> all;
    for (size_t i = 0; i < load_.size(); ++i) {
      // A NIC with no locality is near every node, but no nearer than one that is on ours.
      int distance = nic_nodes_[i].within(nodes) ? 0 : std::numeric_limits<int>::max();
      for (const int node : nic_nodes_[i])
        distance = std::min(distance, 1 + distances_.between(nodes, node));
      all.emplace_back(distance, gpu != nullptr ? -shared_bridges(*gpu, machine_.nics[i].pci) : 0);
    }
    return all;
  }

  // Equally near ports take turns. Null if every port is down.
  const Nic* take(const std::vector<Remoteness>& remoteness) {
    const auto key = [&](size_t i) {
      return std::tuple(!machine_.nics[i].up, remoteness[i], load_[i]);
    };
    size_t best = 0;
    for (size_t i = 1; i < load_.size(); ++i)
      best = key(i) < key(best) ? i : best;
    ++load_[best];
    return machine_.nics[best].up ? &machine_.nics[best] : nullptr;
  }

private:
  const Machine& machine_;
  Distances distances_;
  std::vector<NodeSet> nic_nodes_;
  std::vector<int> load_;
  std::map<const Gpu*, std::vector<Remoteness>> from_gpu_;
};

const Gpu* first_gpu(const Placement& rank) {
  return rank.gpus.empty() ? nullptr : rank.gpus[0].gpu;
}

} // namespace

void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy) {
  if (std::ranges::none_of(machine.nics, &Nic::up)) {
    if (policy.nic)
      plan.remarks.add(Severity::degraded, Code{"no-nic"},
                       "--nic finds no RDMA or Slingshot port that is up; ",
                       "check the fabric, or leave --nic out");
    return;
  }
  NicChooser chooser(machine);
  // Ranks that each see their own GPU only still take turns, in the order of their GPUs.
  if (const Gpu* own = first_gpu(plan.own()); own != nullptr && !plan.team.ranks.empty())
    for (const Gpu* gpu : machine.gpus_of(own->vendor))
      if (gpu->index < own->index &&
          std::ranges::count(job.gpus.allowed, gpu, &GrantedGpu::gpu) == 0)
        chooser.take(chooser.from_gpu(*gpu));
  for (Placement& rank : plan.ranks) {
    const Gpu* gpu = first_gpu(rank);
    const std::vector<Remoteness> remoteness =
        gpu != nullptr ? chooser.from_gpu(*gpu)
                       : chooser.measure(machine.nodes_of(rank.cpus), nullptr);
    rank.nic = chooser.take(remoteness);
    const auto nearest = std::ranges::min_element(remoteness);
    if (*nearest < remoteness[rank.nic - machine.nics.data()])
      rank.remarks.add(policy.nic ? Severity::note : Severity::reason, Code{"nic-down"}, "NIC ",
                       machine.nics[nearest - remoteness.begin()].name,
                       " is nearer but down, so this rank gets ", rank.nic->name);
  }
}

} // namespace gpubind
