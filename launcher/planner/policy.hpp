// The options that say how a job is to be placed, whether they came from the command, the C library
// or a plugin. Most fields are named for their option in gpubind(1). A count of 0 means that the
// option was not given.
#pragma once

#include "common/modes.hpp"
#include "common/rank.hpp"
#include "planner/cpu_expression.hpp"
#include "planner/vendors.hpp"

namespace gpubind {

enum class CpuScope { automatic, slice, numa, all };
enum class CoreKinds { all, fast };

constexpr std::string_view words_of(CpuScope /*unused*/) {
  return "auto|slice|numa|all";
}
constexpr std::string_view words_of(CoreKinds /*unused*/) {
  return "all|fast";
}

using RankSet = IndexSet<struct RankTag, max_ranks>;

// The GPUs and CPUs that --map gives to one rank.
struct MapEntry {
  std::vector<std::string> gpus;
  CpuSet cpus;
};

// One variable that --env exports.
struct VariableTemplate {
  std::string name;
  std::string text; // the value, with placeholders such as `{rank}`
};

struct Policy {
  RunMode mode = RunMode::normal;

  std::vector<std::string> gpus;
  bool free_gpus = false; // --gpus free
  int gpus_per_rank = 0;
  const Vendor* vendor = nullptr;
  View view = View::automatic;
  RankSet cpu_only_ranks;
  std::vector<MapEntry> map;

  std::vector<CpuTerm> cpus;
  int cpus_per_rank = 0;
  CpuScope cpu_scope = CpuScope::automatic;
  CoreKinds cores = CoreKinds::all;
  CpuSet fast_cpus; // if this is empty, the machine tells which cores are fast
  CpuSet reserved_cpus;
  bool reserves_in_each_l3 = false; // --reserve-cpus l3
  int smt = 0;
  int omp_threads = 0;
  bool leaves_omp_threads = false; // --omp-threads none
  bool omp_bind = false;

  std::optional<MemoryMode> memory;
  bool hbm = false;
  // --memory host: use all the NUMA nodes that have CPUs, which keeps pages out of a GPU's memory.
  bool host_memory = false;
  // The NUMA nodes that --memory names. If it names none, a rank uses the nodes of its cores.
  NodeSet memory_nodes;

  bool nic = false;
  // The names or patterns that --nic lists. If it lists none, the fastest fabric's ports are used.
  std::vector<std::string> nic_ports;
  std::vector<VariableTemplate> variables;
};

} // namespace gpubind
