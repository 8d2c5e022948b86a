// What a process is to gpubind. Nothing here reads or changes anything.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

enum class Role {
  rank,           // gets its share of the job
  whole_job,      // starts ranks, and keeps what all of them will need
  program,        // no rank; it keeps all that it has, unless the options pick a share for it
  only_preloaded, // it only has the preload, and keeps all that it has
};

// All that is known of a process.
struct Traits {
  Facts facts = {};            // of its program, behind wrappers such as `timeout`
  bool by_preload = false;     // nobody put gpubind in front of this very command
  bool has_rank = false;       // its variables give it a rank that no ancestor has used
  bool stale_rank = false;     // but no job launcher stands above it
  bool interactive = false;    // a shell that reads from a person
  bool from_elsewhere = false; // it was started from a gpubind on another node or in another job
  bool unbinds = false;        // --unbind, or a program that serves the whole job
  bool names_gpus = false;     // --gpus LIST
  bool leases_gpus = false;    // --gpus free
  bool has_grant = false;      // a scheduler has named the job's GPUs, and does not hide the others
  bool starts_elsewhere = false; // it is a launcher whose ranks are all on other nodes
};

struct Classification {
  Role role = Role::program;
  bool is_rank = false; // a launcher can be a rank too, as in `srun torchrun`
  bool only_forwards_options =
      false; // there is nothing to place here: its ranks will apply the options

  bool operator==(const Classification&) const = default;
};

constexpr Classification classify(const Traits& process) {
  if (process.unbinds) // it gets what the job's launcher had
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
  // A launcher is shown only the job's GPUs, so that the request holds even if its ranks never load
  // the shim. A scheduler gives its ranks lists of their own. A batch script may run programs
  // itself.
  const bool needs_gpus = launches
                              ? !process.facts.has(Fact::schedules) && !process.starts_elsewhere &&
                                    (process.names_gpus || process.leases_gpus || process.has_grant)
                              : process.names_gpus;
  return {Role::whole_job, false, !needs_gpus};
}

} // namespace gpubind
