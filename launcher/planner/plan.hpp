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

// Where a running process goes when it opens a GPU that it was not started next to.
struct Move {
  const Gpu* gpu = nullptr;
  CpuSet cpus;
  int threads = 0; // a process with more OpenMP threads than this is better off on more CPUs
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
  std::vector<Move> moves;       // empty: the process is never moved
  bool only_workers_move = false;
  bool moves_memory = false; // a move takes the process's pages along, and prefers their new place
  std::string why_unbound;   // why the process keeps the CPUs that it was given, if it does
  bool keeps_view = false;   // it sees what it would without gpubind, and picks its GPU by itself
  Remarks remarks;           // on the node as a whole

  [[nodiscard]] const Placement& own() const { return ranks[own_row]; }

  // For a process that cannot know the CPUs of the other ranks.
  void keep_own_row_only() {
    ranks = {own()};
    own_row = 0;
  }
};

Plan place(const Machine& machine, const Job& job, const Policy& policy);

// Whether the plan depends on `Machine::links`, which are slow to read from a running node.
bool needs_links(const Job& job, const Policy& policy);

// The CPUs next to any of the GPUs; empty if none of them is known.
CpuSet cpus_next_to(const GpuList& gpus);
inline CpuSet cpus_next_to(const std::vector<GrantedGpu>& gpus) {
  return cpus_next_to(devices_in(gpus));
}

// The known devices behind the GPUs: all the tiles of a card that the runtime shows as one.
GpuList parts_of(const Machine& machine, const Job& job, const std::vector<GrantedGpu>& gpus);

// A GPU's PCI address, or its name in the visible list where that is all there is.
std::string identify(const GrantedGpu& granted);

} // namespace gpubind
