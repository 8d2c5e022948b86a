// Decides which role a process has in its job, and so what kind of plan it gets. `classify` is a
// pure function of the process's traits, which `classify_command` in decision.hpp collects.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

enum class Role {
  // A process that a job launcher has started. It gets its share of the job.
  rank,
  // A process that gets all that the job's ranks will need. It is a job launcher such as mpirun, a
  // command under --unbind, or a batch script that has inherited gpubind's variables.
  whole_job,
  // A command that is neither of those, as in `gpubind -- ./job.sh`. It keeps all its GPUs and the
  // CPUs near them, unless the options pick a share for it.
  program,
  // A process that only happens to have the shim preloaded, such as `ls`. It keeps all that it has,
  // though the shim may move it later if it opens a GPU.
  only_preloaded,
};

// All that `classify` needs to know about a process.
struct Traits {
  // The facts of the program behind any wrappers. In `timeout 60 mpirun`, they are those of mpirun.
  Facts facts = {};
  // The shim asks for this process's first plan. Nobody has put `gpubind --` in front of it.
  bool by_preload = false;
  // A job launcher's variables give the process a rank, which is not just that of a bound ancestor.
  bool has_rank = false;
  // No job launcher is among its ancestors, so that rank may be left over in the user's shell.
  bool stale_rank = false;
  // The program is a shell that reads commands from a person.
  bool interactive = false;
  // It has inherited the variables of a gpubind that ran on another node or in another job. The
  // batch script of `gpubind -- sbatch job.sh` is an example.
  bool from_elsewhere = false;
  // --unbind was given, or a rank has started a program that serves all ranks, such as the MPS
  // daemon.
  bool unbinds = false;
  // The user has named the job's GPUs, as in `--gpus 1,2`.
  bool names_gpus = false;
  // The user has given `--gpus free`.
  bool leases_gpus = false;
  // A scheduler has named the job's GPUs in a variable, but does not hide the node's other GPUs.
  bool has_grant = false;
  // The program is a job launcher, and all its ranks will run on other nodes.
  bool starts_elsewhere = false;
};

struct Classification {
  Role role = Role::program;
  // The process is a rank. A job launcher can be one too, as torchrun is in `srun torchrun`.
  bool is_rank = false;
  // The process needs no plan. gpubind only forwards the options to the ranks that it starts, and
  // each of those applies them itself.
  bool only_forwards_options = false;

  bool operator==(const Classification&) const = default;
};

constexpr Classification classify(const Traits& process) {
  // With --unbind, a process gets all that the job's launcher had.
  if (process.unbinds)
    return {Role::whole_job};
  const bool launches = process.facts.has(Fact::starts_ranks);
  const bool is_rank = process.has_rank && !(launches && process.stale_rank);
  // `srun --pty bash` and mpirun's daemons are started as tasks, but they serve the whole node.
  const bool serves_node = process.facts.has(Fact::daemon) || process.interactive;
  if (process.by_preload && (!is_rank || serves_node))
    return {Role::only_preloaded};
  if (is_rank)
    return {launches ? Role::whole_job : Role::rank, true};
  if (!launches && !process.from_elsewhere)
    return {Role::program};
  // What is left is a job launcher, or a process from elsewhere such as a batch script. Either
  // needs a plan only if it must be limited to certain GPUs.
  //
  // A launcher such as mpirun is shown only the job's GPUs, so that the request holds even for
  // ranks that never load the shim. That is of no use for srun, because a scheduler gives its ranks
  // visible lists of their own. A batch script is limited to the GPUs that --gpus names, because it
  // may run GPU programs without any launcher.
  const bool needs_gpus = launches
                              ? !process.facts.has(Fact::schedules) && !process.starts_elsewhere &&
                                    (process.names_gpus || process.leases_gpus || process.has_grant)
                              : process.names_gpus;
  return {Role::whole_job, false, !needs_gpus};
}

} // namespace gpubind
