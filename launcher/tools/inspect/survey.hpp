// Where running processes really are, read from /proc and NVML.
#pragma once

#include "common/process_stats.hpp"
#include "machine/nvml.hpp"
#include "planner/job.hpp"
#include "tools/inspect/memory_map.hpp"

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
  std::string job_name = {};
  std::vector<const Gpu*> gpus = {};     // most memory first; `rendered` if it only renders
  std::vector<const Gpu*> rendered = {}; // those on which it has a graphics context
  bool gpus_assumed = false;             // from its variables, since NVML could not tell
  std::vector<Thread> threads = {};      // the main one first
  std::map<int, uint64_t> kibibytes_on_node = {};
  CpuTimes cpu_times = {}; // see `sample_cpu_times`

  // What gpubind gave it, if gpubind started it.
  bool bound = false;
  CpuSet pool = {};
  CpuSet planned_cpus = {};
  std::vector<const Gpu*> planned_gpus = {};
  std::vector<const Gpu*> leased_gpus = {}; // by its job

  [[nodiscard]] CpuSet cpus() const;
  [[nodiscard]] const Gpu* planned_gpu() const {
    return planned_gpus.empty() ? nullptr : planned_gpus[0];
  }
};

struct Survey {
  std::vector<Observed> processes;
  std::vector<std::string> notes;
  GpuUsers gpu_users; // of all users
};

// The living threads of a process, the main one first.
std::vector<Thread> read_threads(pid_t pid);

// With no `pids`, the user's own GPU processes (for root, everyone's).
Survey survey_processes(const Machine& machine, std::vector<pid_t> pids,
                        std::chrono::seconds limit);

// Watches for a moment how long the processes' threads run, and how long they wait for a CPU.
void sample_cpu_times(std::vector<Observed>& processes);

} // namespace gpubind
