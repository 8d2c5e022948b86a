// Chooses the network ports of each rank. The ports are first divided among all the machine's GPUs,
// whichever job has them, and a rank then gets the ports of its GPUs. That way, ranks that see
// different GPUs, and even separate jobs, agree on the division without talking to each other.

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
      remarks.add(Severity::degraded, about_option("nic-absent"),
                  "--nic: no port that is up is called ", quote(pattern), "; ",
                  machine.nics.empty() ? "this node has none, so leave --nic out"
                                       : "`gpubind plan` shows the ports");
  if (policy.nic && policy.nic_ports.empty() && ports.empty())
    remarks.add(Severity::degraded, about_option("no-nic"),
                "--nic finds no RDMA or Slingshot port that is up; ",
                "check the fabric, or leave --nic out");
  return ports;
}

// Keeps only the ports of the fastest fabric, because ports of different fabrics cannot reach each
// other. If the speeds are equal or not known, we take Ethernet to be the storage network, and drop
// it. We also take a port that is less than half as fast as the best to be for storage, unless the
// user has named the ports.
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
    // GPUs that have the same nearest ports share those ports out in turn. A display GPU stays out
    // of that, and simply gets all its nearest ports.
    std::map<NicList, GpuList> by_nearest_ports;
    for (const Gpu* gpu : machine.gpus_of(vendor)) {
      const NodeSet nodes = machine.nodes_of(gpu->pci.near);
      const NicList near = nearest(nodes, &gpu->pci);
      if (gpu->auxiliary)
        ports_of_gpu_[gpu] = near;
      else
        by_nearest_ports[near].push_back(gpu);
      for (const Nic& nic : machine.nics)
        if (!nic.up && remoteness(nic, nodes, &gpu->pci) < remoteness(*near[0], nodes, &gpu->pci))
          nearer_but_down_.try_emplace(gpu, &nic);
    }
    for (const auto& [near, gpus] : by_nearest_ports)
      for (size_t turn = 0; turn < std::max(near.size(), gpus.size()); ++turn)
        ports_of_gpu_[gpus[turn % gpus.size()]].push_back(near[turn % near.size()]);
  }

  // Returns the ports for the next rank, which has these GPUs and CPUs. A rank with no GPU gets one
  // of the ports nearest to its CPUs. Where several ranks have the same ports, each gets them in a
  // different rotation, so that they do not all use the same first port.
  NicList take(const GpuList& gpus, const CpuSet& cpus) {
    NicList ports;
    for (const Gpu* gpu : gpus)
      for (const Nic* nic : ports_of_gpu_[gpu])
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

  // Returns all the ports that went to some GPU. If there is no GPU, returns all the ports.
  [[nodiscard]] NicList rails() const {
    NicList rails = ports_;
    if (!ports_of_gpu_.empty())
      std::erase_if(rails, [&](const Nic* nic) {
        return std::ranges::none_of(ports_of_gpu_, [&](const auto& entry) {
          return std::ranges::count(entry.second, nic) > 0;
        });
      });
    return rails;
  }

  [[nodiscard]] const Nic* nearer_but_down(const Gpu* gpu) const {
    return nearer_but_down_.contains(gpu) ? nearer_but_down_.at(gpu) : nullptr;
  }

private:
  // Returns a key that is lower for a nearer port. It compares the NUMA distance from `nodes`
  // first, and then the number of PCI bridges that the port shares with the GPU, where more is
  // nearer.
  [[nodiscard]] std::pair<int, int> remoteness(const Nic& nic, const NodeSet& nodes,
                                               const PciDevice* gpu) const {
    // A NIC whose place is not known counts as next to every node, so its distance would be 0.
    // Adding 1 puts it behind a NIC that is known to be on one of `nodes`.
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
  std::map<const Gpu*, NicList> ports_of_gpu_;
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
    // If a node's only rank sees all the job's GPUs, it may well use them all, so it gets the ports
    // of them all.
    const bool may_use_all = job.size == 1 && plan.view == View::all && !rank.gpus.empty();
    const GpuList gpus = parts_of(machine, job, may_use_all ? plan.gpus : rank.gpus);
    rank.nics = chooser.take(gpus, rank.cpus);
    rank.nic = rank.nics[0];
    if (const Nic* down = gpus.empty() ? nullptr : chooser.nearer_but_down(gpus[0]);
        down != nullptr && policy.nic_ports.empty())
      rank.remarks.add(policy.nic ? Severity::note : Severity::reason, Code{"nic-down"}, "NIC ",
                       down->name, " is nearer but down, so this rank gets ", rank.nic->name);
  }
}

} // namespace gpubind
