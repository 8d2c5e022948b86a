// How a job is to be placed, whichever front end asks. A count of 0 means "not given".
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

struct MapEntry {
  std::vector<std::string> gpus;
  CpuSet cpus;
};

struct VariableTemplate {
  std::string name;
  std::string text; // with placeholders such as `{rank}`
};

struct Policy {
  RunMode mode = RunMode::normal;

  std::vector<std::string> gpus;
  bool free_gpus = false;
  int gpus_per_rank = 0;
  const Vendor* vendor = nullptr;
  View view = View::automatic;
  RankSet cpu_only_ranks;
  std::vector<MapEntry> map;

  std::vector<CpuTerm> cpus;
  int cpus_per_rank = 0;
  CpuScope cpu_scope = CpuScope::automatic;
  CoreKinds cores = CoreKinds::all;
  CpuSet fast_cpus; // empty: as the machine tells
  CpuSet reserved_cpus;
  bool reserves_in_each_l3 = false;
  int smt = 0;
  int omp_threads = 0;
  bool leaves_omp_threads = false;
  bool omp_bind = false;

  std::optional<MemoryMode> memory;
  bool hbm = false;
  bool host_memory = false; // all the nodes that have CPUs, and so none of a GPU's memory
  NodeSet memory_nodes;     // empty: those of the rank's cores

  bool nic = false;
  std::vector<std::string> nic_ports; // names or patterns; empty: the fastest fabric
  std::vector<VariableTemplate> variables;
};

} // namespace gpubind
