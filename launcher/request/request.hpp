// What the user asked for, from flags, variables and config files. A count of 0 means "not given".
#pragma once

#include "machine/vendors.hpp"
#include "request/cpu_expression.hpp"
#include "shared/modes.hpp"
#include "shared/rank.hpp"

namespace gpubind {

enum class Command { run, plan, status, doctor, bandwidth, record, help, version };
enum class CpuScope { slice, numa, all };
enum class EmitFormat { slurm, openmpi, sh };

constexpr std::string_view words_of(CpuScope /*unused*/) {
  return "slice|numa|all";
}
constexpr std::string_view words_of(EmitFormat /*unused*/) {
  return "slurm|openmpi|sh";
}

using RankSet = IndexSet<struct RankTag, max_ranks>;

struct MapEntry {
  std::vector<std::string> gpus;
  CpuSet cpus;
};

struct Request {
  std::vector<std::string> gpus;
  bool free_gpus = false;
  bool wait = false;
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

  bool no_shim = false;
  PeerMode peer = PeerMode::lazy;
  std::string steer = "taichi,quadrants";

  std::optional<int> local_rank;
  int local_size = 0;
  std::string topology;
  std::string config;
  std::string cache = "/tmp";
  bool strict = false;
  bool dry_run = false;
  bool verbose = false;

  int ranks = 0;
  bool json = false;
  std::string svg;
  std::optional<EmitFormat> emit;
  bool watch = false;
  int timeout = 30;
};

} // namespace gpubind
