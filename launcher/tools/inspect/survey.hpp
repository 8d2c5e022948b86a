// Reads from /proc and NVML where running processes really are: on which GPUs and CPUs, and with
// their memory on which NUMA nodes. verdicts.hpp judges the result.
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

// What was seen of one process.
struct Observed {
  pid_t pid = 0;
  std::string name = {};
  std::optional<LocalRank> rank = {};
  uint64_t job = 0;          // a hash that is the same for the ranks of one job
  std::string job_name = {}; // the job as the log names it

  // The GPUs on which it computes, starting with the one where it has the most memory. For a
  // process that only renders, this is the same as `rendered`.
  std::vector<const Gpu*> gpus = {};
  std::vector<const Gpu*> rendered = {}; // the GPUs on which it has a graphics context
  bool gpus_assumed = false; // NVML could not answer, so `gpus` is a guess from its variables

  std::vector<Thread> threads = {}; // the main thread comes first
  std::map<int, uint64_t> kibibytes_on_node = {};
  CpuTimes cpu_times = {}; // zero until `sample_cpu_times` is called

  // What gpubind gave it, if gpubind started it. Only a rank has planned CPUs and GPUs.
  bool bound = false;
  CpuSet pool = {}; // the CPUs of its whole job
  CpuSet planned_cpus = {};
  std::vector<const Gpu*> planned_gpus = {};
  std::vector<const Gpu*> leased_gpus = {}; // the GPUs that its job has leased

  // Returns the CPUs of all its threads together.
  [[nodiscard]] CpuSet cpus() const;
  [[nodiscard]] const Gpu* planned_gpu() const {
    return planned_gpus.empty() ? nullptr : planned_gpus[0];
  }
};

struct Survey {
  std::vector<Observed> processes;
  std::vector<std::string> notes;
  GpuUsers gpu_users; // NVML's list of GPU processes, including those of other users
};

// Returns the living threads of a process, with the main thread first.
std::vector<Thread> read_threads(pid_t pid);

// Looks at the processes `pids`. If that list is empty, looks at all the user's GPU processes, or
// for root at everyone's. NVML must answer within `limit`.
Survey survey_processes(const Machine& machine, std::vector<pid_t> pids,
                        std::chrono::seconds limit);

// Measures for half a second how long the processes' threads run, and how long they wait for a CPU.
void sample_cpu_times(std::vector<Observed>& processes);

} // namespace gpubind
