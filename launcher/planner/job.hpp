// Describes this process, and what the job launcher gave to each task of its job on this node. A
// Job is one of the planner's three inputs, beside a Machine and a Policy. Every `Gpu*` in a Job
// points into the Machine, so the Machine must outlive the Job.
#pragma once

#include "common/rank.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"
#include "planner/machine.hpp"

namespace gpubind {

// A rank's number among the ranks of its job on one node, counted from 0.
enum class LocalRank : int {};

inline void append(std::string& out, LocalRank rank) {
  out += std::to_string(static_cast<int>(rank));
}

using GpuList = std::vector<const Gpu*>;

// A GPU that the job may use.
struct GrantedGpu {
  // This is null if gpubind cannot tell which of the machine's devices the name stands for.
  const Gpu* gpu = nullptr;
  // The GPU as the vendor's visible list spells it, such as `2` or a UUID.
  std::string name;
};

GpuList devices_in(const std::vector<GrantedGpu>& gpus);

// The GPUs that this process may use, and how they were chosen.
struct GpuAllowance {
  const Vendor* vendor = nullptr;
  // The GPUs that the job may use, in the job's order.
  std::vector<GrantedGpu> allowed;
  // All the GPUs that the device cgroup lets the process open, whatever the visible list says. They
  // are in the order in which the vendor's runtime counts them.
  GpuList reachable;
  // A visible list, such as CUDA_VISIBLE_DEVICES, was set.
  bool listed = false;
  // The runtime would show the program more GPUs than `allowed`, unless gpubind writes a visible
  // list. For example, some schedulers name the job's GPUs but do not hide the others.
  bool unenforced = false;
  // The name of the variable that grants `allowed`, such as SGE_HGR_gpu. It is empty if no variable
  // other than the visible list does so.
  std::string_view grant = {};
  // The process may be a client of an MPS daemon. The indexes in its visible list then count within
  // the daemon's own list, which may leave some GPUs out.
  bool behind_mps = false;
  // The indexes in `allowed` are right only once the runtime has been told to count in PCI order,
  // as by CUDA_DEVICE_ORDER=PCI_BUS_ID.
  bool counts_by_pci = false;

  [[nodiscard]] GpuList devices() const { return devices_in(allowed); }
};

// The memory that this process may use.
struct MemoryAllowance {
  // The NUMA nodes that are allowed. If this has no value, all are.
  std::optional<NodeSet> nodes;
  // The process started with a memory policy that gpubind did not set, as under numactl.
  bool user_policy = false;
  // The user's policy leaves out the memory next to some of the node's CPUs, so moving the process
  // could take it away from its memory.
  bool bound = false;
  // The Machine was read from a --topology file, whereas `nodes` are those of the machine that
  // gpubind is running on. The two need not agree.
  bool other_machine = false;
};

// What the job launcher gave to one task. A field has no value if this process cannot find it out.
struct Task {
  std::optional<GpuList> gpus;
  std::optional<CpuSet> cpus;
  // Somebody may have chosen the task's CPUs on purpose, so the task must keep them.
  bool pinned = false;
};

// What gpubind knows about the program that is about to run.
struct ProgramFacts {
  // The program opens device number LOCAL_RANK, so it has to see all the job's GPUs.
  bool counts_devices = false;
  // The program has a thread count of its own, which gpubind's OMP_NUM_THREADS would contradict.
  bool sets_threads = false;
  // The program is a wrapper that may choose GPUs or CPUs by itself.
  bool may_place = false;
  // A variable such as OMP_PLACES pins the program's OpenMP threads to CPUs by their numbers.
  bool names_cpus = false;
  // The value that the user has given OMP_NUM_THREADS, or 0 if there is none.
  int threads = 0;
};

struct Job {
  // This has no value if the process is not a rank, such as a plain script.
  std::optional<LocalRank> rank;
  // The number of the job's tasks on this node, or 0 if it is not known.
  int size = 0;
  std::string_view launcher = "none";
  GlobalRank global;

  // The CPUs, memory and GPUs that this process was given.
  CpuSet cpus;
  MemoryAllowance memory;
  GpuAllowance gpus;

  // The table of the job's tasks on this node, indexed by local rank. If it is empty, every task
  // was given the same GPUs and CPUs as this process. If `size` is not known, the table ends one
  // row after this process's row, and that last row stands for any further tasks.
  std::vector<Task> tasks;
  // Some job launchers, such as Open MPI, bind each task to a part of their own CPUs by default. In
  // that case these are all the CPUs of the launcher's process on this node. Otherwise the set is
  // empty.
  CpuSet daemon_cpus;
  // The tasks run different programs, so some of them may never load gpubind.
  bool mixed_programs = false;
  // This process must stay on the CPUs that it has, either because it is a job launcher or because
  // it is running already.
  bool keeps_cpus = false;
  // If each task was given GPUs of its own, and no GPU belongs to two tasks, these are the GPUs of
  // all the tasks together. The list is empty if that is not known to be so.
  GpuList dealt_gpus;
  // gpubind cannot tell whether `gpus` were given to this task alone or to other tasks as well.
  bool gpus_may_be_own = false;
  // A scheduler has started the job, so all the CPUs and GPUs that the job has were granted to it.
  bool scheduled = false;
  // A scheduler keeps other jobs off the tasks' CPUs.
  bool cpus_granted = false;
  // The limit that the job's cgroup puts on CPU time, as a number of CPUs. It is 0 if there is no
  // limit.
  int cpu_quota = 0;

  ProgramFacts program;
  Environment environment;
  Remarks remarks;

  // Returns whether the job launcher has given the tasks different CPUs.
  [[nodiscard]] bool has_separate_masks() const;

  // Returns the CPUs of each task, indexed by local rank. The result is empty if `tasks` is empty,
  // or if the CPUs of any task are not known.
  [[nodiscard]] std::vector<CpuSet> masks() const;

  // Returns `tasks`. If the table is empty, it is first filled with rows that are all like this
  // process. The code that reads a job launcher's variables then edits the rows that differ.
  std::vector<Task>& list_tasks();

  // Returns this process's row of `tasks`. A process that is not a rank gets the row of rank 0.
  Task& own_task();

  // Records that the other tasks have GPUs of their own, and that this process cannot tell which.
  void forget_other_gpus();
};

} // namespace gpubind
