// What this process is, and what its job was given, as plain values. GPUs point into the Machine.
#pragma once

#include "machine/machine.hpp"
#include "shared/rank.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"

namespace gpubind {

enum class LocalRank : int {};

inline void append(std::string& out, LocalRank rank) {
  out += std::to_string(static_cast<int>(rank));
}

struct GrantedGpu {
  const Gpu* gpu = nullptr; // null: there is no telling which device the name stands for
  std::string name;         // as the vendor's visible list spells it
};

struct GpuAllowance {
  const Vendor* vendor = nullptr;
  std::vector<GrantedGpu> allowed;   // in the job's order
  std::vector<const Gpu*> reachable; // all that the cgroup leaves, in the runtime's order
  bool listed = false;               // a visible list was set
  bool unenforced = false;           // the runtime would show more than `allowed`
  bool counts_by_pci = false;        // the names hold only once the runtime is told that order
};

struct CpuAllowance {
  enum class Holder {
    anyone, // nothing says that other jobs keep off these CPUs
    job,    // the job's ranks share them
    rank,   // this rank alone was given them
  };
  CpuSet pool;
  Holder holder = Holder::anyone;
};

struct MemoryAllowance {
  std::optional<NodeSet> nodes; // nothing: all
  bool user_policy = false;     // the process came with a policy that is not ours
  bool other_machine = false;   // `nodes` are this machine's, the topology is a file's
};

struct Job {
  std::optional<LocalRank> rank; // nothing: the process is no rank
  int size = 0;                  // 0: not known
  std::string_view launcher = "none";

  // The ranks that divide `gpus.allowed`, this one among them. Empty: all ranks of the node.
  std::vector<LocalRank> peers;
  // GPUs outside `gpus.allowed` whose holders draw on the same CPU pool.
  std::vector<const Gpu*> rivals;

  CpuAllowance cpus;
  MemoryAllowance memory;
  GpuAllowance gpus;

  bool counts_devices = false; // the program takes "device LOCAL_RANK is mine" for granted
  Environment environment;
  Remarks remarks;
};

} // namespace gpubind
