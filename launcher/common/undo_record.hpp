// GPUBIND_JOB: what a process had before gpubind bound it.
//
// gpubind binds a command at once, though the command may turn out to be a script with a job
// launcher or a Python program beneath it. Whoever finds that out undoes the binding from this
// record and plans again.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

constexpr std::string_view undo_variable = "GPUBIND_JOB";

// The views point into the text that it was parsed from. Lists are separated by commas.
struct UndoRecord {
  // Where it was written, as fingerprints. 0 stands for none.
  uint64_t host = 0;
  uint64_t boot = 0;
  uint64_t allocation = 0; // of `Scheduler::ids`
  uint64_t start = 0;      // of `Scheduler::start_marks`

  bool is_job_parent = false;  // no rank: ranks beneath divide what it had, not its share of that
  bool from_command = false;   // the gpubind command stands above, and not only the preload
  std::string_view lease = {}; // the tags of the lease that holds `gpus`; empty if there is none
  Facts facts = {};            // that the plan was made for
  Facts replan_on = {};        // that would change the plan
  uint64_t lists = 0;          // `gpu_lists_fingerprint`, or 0 if other lists would change nothing
  std::string_view programs = {}; // see `facts_of_name`
  std::string_view seen = {};     // see `find_rank`
  std::string_view cpus = {};     // that it had
  std::string_view bound = {};    // the CPUs that gpubind left it on
  std::string_view gpus = {};     // that --gpus has picked for the job; empty: it is not given
  uint64_t gpus_option = 0;       // the fingerprint of that option's value
  std::string_view applied_options =
      {};                     // the options that inner ranks must not apply a second time
  std::string_view undo = {}; // the variables that gpubind changed, with their values before
};

void write_undo_record(Writer& out, const UndoRecord& record);
std::optional<UndoRecord> read_undo_record(Variables variables);

// Variables travel: mpirun and sbatch copy them to other nodes and into later jobs. A record holds
// only on its own node and in its own allocation.
void mark_place(UndoRecord& record, Variables variables);
bool holds_here(const UndoRecord& record, Variables variables);

} // namespace gpubind
