// How a job is to be placed, whichever front end asks. A count of 0 means "not given".
#pragma once

#include "base/modes.hpp"
#include "base/rank.hpp"
#include "core/cpu_expression.hpp"
#include "core/vendors.hpp"

namespace gpubind {

enum class CpuScope { slice, numa, all };

constexpr std::string_view words_of(CpuScope /*unused*/) {
  return "slice|numa|all";
}

using RankSet = IndexSet<struct RankTag, max_ranks>;

struct MapEntry {
  std::vector<std::string> gpus;
  CpuSet cpus;
};

struct Policy {
  std::vector<std::string> gpus;
  bool free_gpus = false;
  int gpus_per_rank = 0;
  const Vendor* vendor = nullptr;
  View view = View::automatic;
  RankSet cpu_only_ranks;
  std::vector<MapEntry> map;

  std::vector<CpuTerm> cpus;
  int cpus_per_rank = 0;
  CpuScope cpu_scope = CpuScope::slice;
  CpuSet reserved_cpus;
  int smt = 0;
  int omp_threads = 0;
  bool omp_bind = false;
  std::optional<MemoryMode> memory;
  bool nic = false;
};

} // namespace gpubind
