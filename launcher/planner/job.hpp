// What this process is, and what the tasks of its job were given on this node, as plain values.
// GPUs point into the Machine.
#pragma once

#include "common/rank.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"
#include "planner/machine.hpp"

namespace gpubind {

enum class LocalRank : int {};

inline void append(std::string& out, LocalRank rank) {
  out += std::to_string(static_cast<int>(rank));
}

using GpuList = std::vector<const Gpu*>;

struct GrantedGpu {
  const Gpu* gpu = nullptr; // null: there is no telling which device the name stands for
  std::string name;         // as the vendor's visible list spells it
};

GpuList devices_in(const std::vector<GrantedGpu>& gpus);

struct GpuAllowance {
  const Vendor* vendor = nullptr;
  std::vector<GrantedGpu> allowed; // in the job's order
  GpuList reachable;               // all that the cgroup leaves, in the runtime's order
  bool listed = false;             // a visible list was set
  bool unenforced = false;         // the runtime would show more than `allowed`
  std::string_view grant = {};     // the variable that names `allowed`, if it is no visible list
  bool behind_mps = false;    // indexes count within an MPS daemon's list, which may be shorter
  bool counts_by_pci = false; // the names hold only once the runtime is told that order

  [[nodiscard]] GpuList devices() const { return devices_in(allowed); }
};

struct MemoryAllowance {
  std::optional<NodeSet> nodes; // nothing: all
  bool user_policy = false;     // the process came with a policy that is not ours
  bool bound = false;           // that policy leaves out the memory of some of the node's CPUs
  bool other_machine = false;   // `nodes` are this machine's, the topology is a file's
};

// What the job launcher gave to one task. Nothing stands for "not known".
struct Task {
  std::optional<GpuList> gpus;
  std::optional<CpuSet> cpus;
  bool pinned = false; // somebody may have chosen its CPUs on purpose
};

// What is known of the program that is about to run.
struct ProgramFacts {
  bool counts_devices = false; // it takes "device LOCAL_RANK is mine" for granted
  bool sets_threads = false;   // it has a thread count of its own, which ours would contradict
  bool may_place = false;      // it is a wrapper that may choose GPUs or CPUs by itself
  bool names_cpus = false;     // its variables pin OpenMP's threads to CPUs that they name
  int threads = 0;             // the OMP_NUM_THREADS that the user has set, if any
};

struct Job {
  std::optional<LocalRank> rank; // nothing: the process is no rank
  int size = 0;                  // the number of tasks on this node; 0: not known
  std::string_view launcher = "none";
  GlobalRank global;

  // What this process was given.
  CpuSet cpus;
  MemoryAllowance memory;
  GpuAllowance gpus;

  // By local rank. Empty: every task was given what this process was. With the size unknown, the
  // last row stands for all that may follow.
  std::vector<Task> tasks;
  // All the CPUs of a job launcher that has bound the tasks to parts of them by default, as Open
  // MPI does. Otherwise it is empty.
  CpuSet daemon_cpus;
  // The tasks run different programs, so some of them may never load gpubind.
  bool mixed_programs = false;
  // This process stays on the CPUs that it has: it is a job launcher, or it is running already.
  bool keeps_cpus = false;
  // The GPUs that the tasks hold between them, one task to each. Empty: not known.
  GpuList dealt_gpus;
  // Nothing tells whether `gpus` are this task's own, or those of all the tasks.
  bool gpus_may_be_own = false;
  // A scheduler has started the job, and so has granted it all that it has.
  bool scheduled = false;
  // A scheduler keeps other jobs off the tasks' CPUs.
  bool cpus_granted = false;
  // How many CPUs' worth of time the job's cgroup allows. 0: there is no limit.
  int cpu_quota = 0;

  ProgramFacts program;
  Environment environment;
  Remarks remarks;

  // Whether the job launcher has given the tasks different CPUs.
  [[nodiscard]] bool has_separate_masks() const;

  // The CPUs of each task, by local rank. Empty unless those of all are known.
  [[nodiscard]] std::vector<CpuSet> masks() const;

  // Writes the table out, so that an adapter can fill in how the tasks differ.
  std::vector<Task>& list_tasks();

  // This process's row, or that of rank 0 if it is no rank.
  Task& own_task();

  // Records that the other tasks have GPUs of their own, and that nothing tells which.
  void forget_other_gpus();
};

} // namespace gpubind
