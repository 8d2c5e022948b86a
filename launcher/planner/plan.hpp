// The planner's entry point, `place`, and the plan that it returns. `place` is a pure function: it
// takes a machine, a job and a policy, does no I/O, and says where each rank goes. The ranks never
// talk to each other. Each of them computes the same plan, and then takes its own row from it.
#pragma once

#include "planner/policy.hpp"
#include "planner/team.hpp"

namespace gpubind {

// The number by which a program opens a GPU, which is the GPU's position in its visible list.
enum class VisibleOrdinal : int {};

// An environment variable that a process is to get.
struct Assignment {
  std::string name;
  std::string value;
  bool is_default = false; // true if gpubind sets it only because the user has not
};

// One row of a plan: all that one process gets.
struct Placement {
  std::optional<LocalRank> rank;
  std::vector<GrantedGpu> gpus;
  VisibleOrdinal home{}; // the number by which the program opens the first of `gpus`
  int visible_count = 0; // how many GPUs the program sees
  CpuSet cpus;
  int cores = 0; // how many cores OpenMP may count on
  NodeSet memory_nodes;
  // The rank was given whole NUMA domains of its GPU's socket, so that no domain stays idle. They
  // need not include the domain next to its GPU.
  bool spread = false;
  const Nic* nic = nullptr; // the first of `nics`
  std::vector<const Nic*> nics;
  std::vector<Assignment> variables;
  Remarks remarks;
};

// Says which CPUs a running process goes to when it opens a certain GPU, if it was not started next
// to that GPU. The shim looks these up, and does no planning of its own.
struct Move {
  const Gpu* gpu = nullptr;
  CpuSet cpus;
  // The move is meant for a process with at most this many OpenMP threads. A process with more is
  // better off on more CPUs.
  int threads = 0;
};

struct Plan {
  // One row for each rank whose CPUs this process is able to work out.
  std::vector<Placement> ranks;
  size_t own_row = 0; // this process's position in `ranks`
  Team team;
  View view = View::own;
  MemoryMode memory = MemoryMode::prefer;
  // The CPUs that there are to divide: those of the team, less what the options take away.
  CpuSet pool;
  // The network ports of all the node's GPUs. Every job on the node arrives at the same list.
  std::vector<const Nic*> rails;
  // The job's GPUs, in the order in which the ranks see them.
  std::vector<GrantedGpu> gpus;
  // The number of GPUs that the job uses or sees.
  int gpu_count = 0;
  // If this is empty, the process is never moved once it runs.
  std::vector<Move> moves;
  // The moves apply only to workers, such as the processes that `multiprocessing` or Ray starts.
  bool only_workers_move = false;
  // A move also takes the process's pages along, and makes it prefer the memory at its new place.
  bool moves_memory = false;
  // If the process keeps the CPUs that it was given, this tells the user why.
  std::string why_unbound;
  // The process sees the same GPUs as it would without gpubind, and picks its GPU by itself.
  bool keeps_view = false;
  // The remarks on the node as a whole. Those on a single rank are in its row.
  Remarks remarks;

  [[nodiscard]] const Placement& own() const { return ranks[own_row]; }

  // Drops the rows of the other ranks. This is for a process that cannot know their CPUs.
  void keep_own_row_only() {
    ranks = {own()};
    own_row = 0;
  }
};

Plan place(const Machine& machine, const Job& job, const Policy& policy);

// Returns whether the plan depends on `Machine::links`. They are slow to read from a running node,
// so the caller reads them only if it does.
bool needs_links(const Job& job, const Policy& policy);

// Returns the CPUs that are next to any of the GPUs. Null entries are skipped, so the set is empty
// if none of the GPUs is known.
CpuSet cpus_next_to(const GpuList& gpus);
inline CpuSet cpus_next_to(const std::vector<GrantedGpu>& gpus) {
  return cpus_next_to(devices_in(gpus));
}

// Returns the machine's devices that `gpus` stand for, without the unknown ones. That is usually
// one device for each GPU. But where Intel's runtime shows a whole card as one device, the result
// has all the tiles of that card.
GpuList parts_of(const Machine& machine, const Job& job, const std::vector<GrantedGpu>& gpus);

// Returns the GPU's PCI address, or its name in the visible list if the address is not known.
std::string identify(const GrantedGpu& granted);

} // namespace gpubind
