// The record in GPUBIND_JOB, which says what a process had before gpubind bound it.
//
// gpubind binds a command at once, without knowing what the command will start. A job script may go
// on to run mpirun, which needs all the job's CPUs and GPUs. Or a rank's script, which sees only
// its own GPU, may end with `exec python`, and a Python rank must see them all. The shim in the new
// program finds from this record that the plan does not fit, and asks the command. The command then
// undoes the binding by this record, and plans again.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

constexpr std::string_view undo_variable = "GPUBIND_JOB";

// The string views point into the text that the record was parsed from, so that text must outlive
// the record. Lists have commas between their entries.
struct UndoRecord {
  // The first four fields say where the record was written (see `holds_here`). Each is a hash, or 0
  // if there is no such value. This one is the hash of the host name.
  uint64_t host = 0;
  // The hash of the kernel's boot id, which a container shares with its host.
  uint64_t boot = 0;
  // The hash of the scheduler's ids for the job and the step (`Scheduler::ids`).
  uint64_t allocation = 0;
  // The hash of the variables that a scheduler sets anew in each job or task that it starts
  // (`Scheduler::start_marks`).
  uint64_t start = 0;

  // The bound process is not a rank of a job launcher, but for example a job script or mpirun
  // itself. Ranks that start beneath it undo its binding, and divide all that it had before. Ranks
  // that start beneath another rank divide only that rank's share.
  bool is_job_parent = false;
  // This process or an ancestor was bound by `gpubind --`, or by a call to the C library. Otherwise
  // only the preload or a scheduler's plugin has brought gpubind in.
  bool from_command = false;
  // The tags of the job's lease (see `join_tags`), or empty if the job has none.
  std::string_view lease = {};
  // What was known about the program when the plan was made.
  Facts facts = {};
  // The facts that would have led to another plan. If a program that starts later has one of them,
  // as mpirun has `starts_ranks`, its shim asks for a new plan.
  Facts replan_on = {};
  // The `gpu_lists_fingerprint` at the time of the binding, by which the shim notices that a script
  // has set a visible list since. It is 0 if another list would make no difference.
  uint64_t lists = 0;
  // The user's additions to the table of programs (see `facts_of_name`). The shim needs them to
  // find the facts of a program, and it reads no config file.
  std::string_view programs = {};
  // Like `Record::seen`, for a command that only forwards the options and so gets no Record.
  std::string_view seen = {};
  // The CPUs that the process had before it was bound.
  std::string_view cpus = {};
  // The CPUs that gpubind bound it to. A descendant that has other CPUs has been moved since.
  std::string_view bound = {};
  // The GPUs that --gpus has picked or leased for the job, as `name_gpus` lists them. The list is
  // empty if that option was not given.
  std::string_view gpus = {};
  // A hash of the value of --gpus, which tells an inherited request from a new one.
  uint64_t gpus_option = 0;
  // The names of the options that have picked this process's share, such as `cpus`. A rank that
  // starts inside this one must not apply them a second time (see `Reach::applied_once`).
  std::string_view applied_options = {};
  // The variables that gpubind has changed, with their old values (see launch/undo.hpp).
  std::string_view undo = {};
};

void write_undo_record(Writer& out, const UndoRecord& record);

// Returns nothing if GPUBIND_JOB is not set, or cannot be parsed.
std::optional<UndoRecord> read_undo_record(Variables variables);

// Writes into the record which node and which scheduler's allocation this process is in.
void mark_place(UndoRecord& record, Variables variables);

// Returns whether the record was written on this node and in this allocation. It may not have been,
// because mpirun copies variables to other nodes, and sbatch copies them into a later job. The CPUs
// and GPUs that the record names mean nothing there.
bool holds_here(const UndoRecord& record, Variables variables);

} // namespace gpubind
