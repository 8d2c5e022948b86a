// Where running processes really are, read from /proc and NVML.
#pragma once

#include "core/job.hpp"

#include <chrono>
#include <map>

namespace gpubind {

struct Thread {
  pid_t id;
  CpuSet cpus;
};

struct Observed {
  pid_t pid = 0;
  std::string name = {};
  std::optional<LocalRank> rank = {};
  uint64_t job = 0;
  std::vector<const Gpu*> gpus = {}; // the one with most of its memory first
  bool gpus_assumed = false;         // from its variables, since NVML could not tell
  std::vector<Thread> threads = {};  // the main one first
  std::map<int, uint64_t> kibibytes_on_node = {};

  // What gpubind gave it, if gpubind started it.
  CpuSet planned_cpus = {};
  const Gpu* planned_gpu = nullptr;

  [[nodiscard]] CpuSet cpus() const;
};

struct Survey {
  std::vector<Observed> processes;
  std::vector<std::string> notes;
};

// With no `pids`, the user's own GPU processes (for root, everyone's).
Survey survey_processes(const Machine& machine, std::vector<pid_t> pids,
                        std::chrono::seconds limit);

// The anonymous memory on each node, from the text of /proc/PID/numa_maps. The pages of files are
// left out: they lie wherever they were first read, by anyone.
std::map<int, uint64_t> parse_numa_maps(std::string_view text);

} // namespace gpubind
