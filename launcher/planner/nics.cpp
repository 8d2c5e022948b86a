// The ports are dealt out to all the machine's GPUs, whoever holds them, so that ranks which see
// different GPUs, and separate jobs, agree without talking. A rank gets those of its GPUs.

#include "planner/steps.hpp"

#include <fnmatch.h>
#include <limits>
#include <map>
#include <tuple>

namespace gpubind {
namespace {

using NicList = std::vector<const Nic*>;

bool is_named(const Nic& nic, const std::string& pattern) {
  const auto fits = [&](const std::string& name) {
    return !name.empty() && fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
  };
  return fits(nic.name) || fits(cat(nic.name, ":", nic.port)) || fits(nic.fabric_name);
}

NicList ports_to_consider(const Machine& machine, const Policy& policy, Remarks& remarks) {
  NicList ports;
  for (const Nic& nic : machine.nics)
    if (nic.up && (policy.nic_ports.empty() ||
                   std::ranges::any_of(policy.nic_ports, std::bind_front(is_named, nic))))
      ports.push_back(&nic);
  for (const std::string& pattern : policy.nic_ports)
    if (std::ranges::none_of(ports, [&](const Nic* nic) { return is_named(*nic, pattern); }))
      remarks.add(Severity::degraded, Code{"nic-absent"}, "--nic: no port that is up is called ",
                  quote(pattern), "; ",
                  machine.nics.empty() ? "this node has none, so leave --nic out"
                                       : "`gpubind plan` shows the ports");
  if (policy.nic && policy.nic_ports.empty() && ports.empty())
    remarks.add(Severity::degraded, Code{"no-nic"},
                "--nic finds no RDMA or Slingshot port that is up; ",
                "check the fabric, or leave --nic out");
  return ports;
}

// Ports of different fabrics cannot reach each other. Where speeds are equal or unknown, Ethernet
// is taken to be the storage network. So is a port under half as fast, unless it was named.
void keep_fastest_fabric(NicList& ports, bool named) {
  const Nic best = *std::ranges::max(
      ports, {}, [](const Nic* nic) { return std::tuple(nic->rate, !nic->ethernet, nic->fabric); });
  std::erase_if(ports, [&](const Nic* nic) {
    return nic->fabric != best.fabric || nic->ethernet != best.ethernet ||
           (!named && nic->rate > 0 && 2 * nic->rate < best.rate);
  });
}

class NicChooser {
public:
  NicChooser(const Machine& machine, NicList ports, const Vendor* vendor)
      : machine_(machine), distances_(machine), ports_(std::move(ports)) {
    for (const Nic& nic : machine.nics)
      nic_nodes_[&nic] = machine.nodes_of(nic.pci.near);
    std::map<NicList, GpuList> rivals; // GPUs with the same nearest ports
    for (const Gpu* gpu : machine.gpus_of(vendor)) {
      const NodeSet nodes = machine.nodes_of(gpu->pci.near);
      const NicList near = nearest(nodes, &gpu->pci);
      if (gpu->auxiliary)
        dealt_[gpu] = near;
      else
        rivals[near].push_back(gpu);
      for (const Nic& nic : machine.nics)
        if (!nic.up && remoteness(nic, nodes, &gpu->pci) < remoteness(*near[0], nodes, &gpu->pci))
          nearer_but_down_.try_emplace(gpu, &nic);
    }
    for (const auto& [near, gpus] : rivals)
      for (size_t turn = 0; turn < std::max(near.size(), gpus.size()); ++turn)
        dealt_[gpus[turn % gpus.size()]].push_back(near[turn % near.size()]);
  }

  // Ranks with the same ports take turns to have each as their first.
  NicList take(const GpuList& gpus, const CpuSet& cpus) {
    NicList ports;
    for (const Gpu* gpu : gpus)
      for (const Nic* nic : dealt_[gpu])
        if (std::ranges::count(ports, nic) == 0)
          ports.push_back(nic);
    const bool has_gpu = !ports.empty();
    if (!has_gpu)
      ports = nearest(machine_.nodes_of(cpus), nullptr);
    const size_t turn = turns_[ports]++ % ports.size();
    if (!has_gpu)
      return {ports[turn]};
    std::rotate(ports.begin(), ports.begin() + static_cast<long>(turn), ports.end());
    return ports;
  }

  [[nodiscard]] NicList rails() const {
    NicList rails = ports_;
    if (!dealt_.empty())
      std::erase_if(rails, [&](const Nic* nic) {
        return std::ranges::none_of(
            dealt_, [&](const auto& hand) { return std::ranges::count(hand.second, nic) > 0; });
      });
    return rails;
  }

  [[nodiscard]] const Nic* nearer_but_down(const Gpu* gpu) const {
    return nearer_but_down_.contains(gpu) ? nearer_but_down_.at(gpu) : nullptr;
  }

private:
  // Lower is nearer: first by NUMA distance, then by the PCI bridges that the two share.
  [[nodiscard]] std::pair<int, int> remoteness(const Nic& nic, const NodeSet& nodes,
                                               const PciDevice* gpu) const {
    // A NIC with no locality is near every node, but no nearer than one that is on ours.
    const NodeSet& own = nic_nodes_.at(&nic);
    int distance = own.within(nodes) ? 0 : std::numeric_limits<int>::max();
    for (const int node : own)
      distance = std::min(distance, 1 + distances_.between(nodes, node));
    return {distance, gpu != nullptr ? -shared_bridges(*gpu, nic.pci) : 0};
  }

  [[nodiscard]] NicList nearest(const NodeSet& nodes, const PciDevice* gpu) const {
    std::map<std::pair<int, int>, NicList> by_remoteness;
    for (const Nic* nic : ports_)
      by_remoteness[remoteness(*nic, nodes, gpu)].push_back(nic);
    return by_remoteness.begin()->second;
  }

  const Machine& machine_;
  Distances distances_;
  NicList ports_;
  std::map<const Nic*, NodeSet> nic_nodes_;
  std::map<const Gpu*, NicList> dealt_;
  std::map<const Gpu*, const Nic*> nearer_but_down_;
  std::map<NicList, size_t> turns_;
};

} // namespace

void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy) {
  NicList ports = ports_to_consider(machine, policy, plan.remarks);
  if (ports.empty())
    return;
  const size_t offered = ports.size();
  keep_fastest_fabric(ports, !policy.nic_ports.empty());
  if (ports.size() < offered)
    plan.remarks.add(policy.nic_ports.empty() ? Severity::reason : Severity::note,
                     Code{"one-fabric"}, "only the fastest fabric is used, that of ",
                     ports[0]->name, "; name the ports of another with --nic=LIST");
  NicChooser chooser(machine, std::move(ports), job.gpus.vendor);
  plan.rails = chooser.rails();
  for (Placement& rank : plan.ranks) {
    // A lone rank that sees every GPU may well drive them all.
    const bool lone = job.size == 1 && plan.view == View::all && !rank.gpus.empty();
    const GpuList gpus = parts_of(machine, job, lone ? plan.gpus : rank.gpus);
    rank.nics = chooser.take(gpus, rank.cpus);
    rank.nic = rank.nics[0];
    if (const Nic* down = gpus.empty() ? nullptr : chooser.nearer_but_down(gpus[0]);
        down != nullptr && policy.nic_ports.empty())
      rank.remarks.add(policy.nic ? Severity::note : Severity::reason, Code{"nic-down"}, "NIC ",
                       down->name, " is nearer but down, so this rank gets ", rank.nic->name);
  }
}

} // namespace gpubind
