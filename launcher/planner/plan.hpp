// The planner: a pure function from a machine, a job and a policy to every rank's placement.
// Ranks never talk to each other; each computes the same plan and takes its row.
#pragma once

#include "planner/policy.hpp"
#include "planner/team.hpp"

namespace gpubind {

enum class VisibleOrdinal : int {};

struct Assignment {
  std::string name;
  std::string value;
  bool is_default = false; // set only because the user had not
};

struct Placement {
  std::optional<LocalRank> rank;
  std::vector<GrantedGpu> gpus;
  VisibleOrdinal home{}; // of the first of `gpus`
  int visible_count = 0;
  CpuSet cpus;
  int cores = 0; // that OpenMP may count on
  NodeSet memory_nodes;
  bool spread = false;      // it was given a domain further from its GPU, so that none is idle
  const Nic* nic = nullptr; // the first of `nics`
  std::vector<const Nic*> nics;
  std::vector<Assignment> variables;
  Remarks remarks;
};

struct Plan {
  std::vector<Placement> ranks; // those whose CPUs this process can know
  size_t own_row = 0;
  Team team;
  View view = View::own;
  MemoryMode memory = MemoryMode::prefer;
  CpuSet pool;
  std::vector<const Nic*> rails; // the ports of all the node's GPUs; the same for every job
  std::vector<GrantedGpu> gpus;  // in the order in which ranks see them
  int gpu_count = 0;             // that the job uses or sees
  bool follow = false;           // the shim is to move the process to the GPUs that it really uses
  bool only_workers_follow = false;
  bool keeps_cpus = false; // the process is not to be moved later either
  bool keeps_view = false; // it sees what it would without gpubind, and picks its GPU by itself
  Remarks remarks;         // on the node as a whole

  [[nodiscard]] const Placement& own() const { return ranks[own_row]; }
};

Plan place(const Machine& machine, const Job& job, const Policy& policy);

// Whether the plan depends on `Machine::links`, which are slow to read from a running node.
bool needs_links(const Job& job, const Policy& policy);

// The CPUs next to any of the GPUs; empty if none of them is known.
CpuSet near_cpus(const std::vector<GrantedGpu>& gpus);

// The known devices behind the GPUs: all the tiles of a card that the runtime shows as one.
GpuList parts_of(const Machine& machine, const Job& job, const std::vector<GrantedGpu>& gpus);

// A GPU's PCI address, or its name in the visible list where that is all there is.
std::string identify(const GrantedGpu& granted);

} // namespace gpubind
