// Chooses the NUMA nodes for each rank's memory. By default these are the nodes of the rank's
// cores.

#include "planner/steps.hpp"

namespace gpubind {
namespace {

class MemoryChooser {
public:
  MemoryChooser(const Machine& machine, const Job& job, bool warns_if_far)
      : machine_(machine), distances_(machine), warns_if_far_(warns_if_far),
        node_of_(std::ranges::max(machine.cpus()) + 1) {
    for (const Core& core : machine.cores)
      for (const int cpu : core.cpus)
        node_of_[cpu] = core.node;
    for (const NumaNode& node : machine.nodes) {
      if (node.has_memory)
        ordinary_.add(node.id);
      for (const auto* extras : {&node.hbm, &node.other})
        for (const int extra : *extras)
          allowed_.add(extra);
    }
    allowed_ = job.memory.nodes.value_or(allowed_ | ordinary_);
  }

  // For a --memory that names nodes: returns those of them that the job may use.
  [[nodiscard]] NodeSet named(const NodeSet& nodes, Remarks& remarks) const {
    if (!nodes.meets(allowed_))
      fail("--memory: the job has no memory on NUMA node ", nodes, "; choose among ", allowed_);
    if (!nodes.within(allowed_))
      remarks.add(Severity::degraded, about_option("memory-denied"),
                  "--memory: the job has no memory on ", "NUMA node ", nodes - allowed_,
                  ", which is left out; choose among ", allowed_);
    return nodes & allowed_;
  }

  // For --memory hbm: returns the high-bandwidth memory next to the rank's cores, or ordinary
  // memory if the job has none there.
  [[nodiscard]] NodeSet hbm_for(Placement& rank) const {
    const NodeSet local = domains_of(rank);
    NodeSet hbm;
    for (const NumaNode& node : machine_.nodes)
      for (const int fast : node.hbm)
        if (local.has(node.id) && allowed_.has(fast))
          hbm.add(fast);
    if (!hbm.empty())
      return hbm;
    rank.remarks.add(Severity::degraded, Code{"no-hbm"},
                     "the job has no high-bandwidth memory next to this rank, so it uses ordinary ",
                     "memory; name the nodes, as in --memory 2,3, or leave the option out");
    return ordinary_for(rank);
  }

  // For --memory host: returns all the ordinary memory that the job may use.
  [[nodiscard]] NodeSet host_for(Placement& rank) const {
    const NodeSet nearest = ordinary_for(rank);
    return nearest | (ordinary_ & allowed_);
  }

  // Returns the nodes of the rank's cores. If the job has no memory on any of those, returns the
  // nearest node on which it has some, and adds a remark.
  [[nodiscard]] NodeSet ordinary_for(Placement& rank) const {
    const NodeSet local = domains_of(rank);
    if (const NodeSet own = local & ordinary_ & allowed_; !own.empty())
      return own;
    NodeSet chosen = allowed_;
    if (const NodeSet choice = allowed_ & ordinary_; !choice.empty())
      chosen = {*std::ranges::min_element(
          choice, {}, [&](int node) { return distances_.between(local, node); })};
    // This can happen with a topology file in which no CPU has any memory.
    if (chosen.empty())
      return chosen;
    if (!local.meets(ordinary_))
      rank.remarks.add(Severity::reason, Code{"memoryless-domain"}, "NUMA node ", local,
                       " has no memory, so this rank uses the nearest, node ", chosen);
    else
      rank.remarks.add(warns_if_far_ ? Severity::degraded : Severity::reason, Code{"far-memory"},
                       "the job has no memory on NUMA node ", local,
                       ", next to this rank, so it uses node ", chosen,
                       "; add that node to the job's cpuset.mems");
    return chosen;
  }

private:
  [[nodiscard]] NodeSet domains_of(const Placement& rank) const {
    NodeSet local;
    for (const int cpu : rank.cpus)
      local.add(node_of_[cpu]);
    return local;
  }

  const Machine& machine_;
  Distances distances_;
  bool warns_if_far_;        // if false, far memory is mentioned only under -vv
  std::vector<int> node_of_; // the NUMA node of each CPU
  NodeSet ordinary_;         // the nodes that have both cores and memory
  NodeSet allowed_;          // the nodes of any kind that the job may use
};

} // namespace

void assign_memory(Plan& plan, const Machine& machine, const Job& job, const Policy& policy) {
  const MemoryChooser chooser(machine, job,
                              !job.memory.other_machine && plan.memory != MemoryMode::none);
  const NodeSet named =
      policy.memory_nodes.empty() ? NodeSet{} : chooser.named(policy.memory_nodes, plan.remarks);
  plan.moves_memory = !job.memory.user_policy && named.empty() && !policy.hbm &&
                      policy.memory.value_or(MemoryMode::prefer) == MemoryMode::prefer;
  for (Placement& rank : plan.ranks)
    rank.memory_nodes = !named.empty()       ? named
                        : policy.hbm         ? chooser.hbm_for(rank)
                        : policy.host_memory ? chooser.host_for(rank)
                                             : chooser.ordinary_for(rank);
}

} // namespace gpubind
