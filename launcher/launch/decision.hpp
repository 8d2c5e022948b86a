// Goes from an invocation to a plan: classifies the process, reads its job, takes a lease, and
// calls the planner. `gpubind --`, `gpubind plan`, the shim and the C library all get their plans
// from here, so they cannot disagree. prepare.hpp has an overview of a whole launch.
#pragma once

#include "job/launcher_line.hpp"
#include "job/program.hpp"
#include "launch/classify.hpp"
#include "launch/invocation.hpp"
#include "lease/job_lease.hpp"

namespace gpubind {

// The process that is to be placed.
struct Target : Classification {
  Program program;
  // The process's rank. It converts to false unless `is_rank` is set.
  Rank rank;
  // What the command line says about the ranks that it will start. It is filled in only if the
  // program is a job launcher.
  LauncherLine line = {};
};

// Finds out what kind of program `command` runs, and which role the process has. `path` is the
// program's file, or empty if that is not known. See `Traits` for `by_preload`.
Target classify_command(const Invocation& call, Words command, const std::string& path,
                        bool by_preload = false);

// A plan, together with what it was made from. The job and the plan hold pointers into the machine,
// which is on the heap so that a Decision can be moved.
struct Decision {
  std::unique_ptr<Machine> machine;
  Job job;
  // The options as the planner got them. They may differ from `Invocation::request`. For example, a
  // job launcher's plan is made without the options that are meant for its ranks.
  Request request;
  GivenResources given;
  Lease lease;
  // The GPUs that --gpus or a lease limits the job to, as `UndoRecord::gpus` lists them.
  std::string picked_gpus;
  // The same GPUs as objects. This is left empty for `Role::only_preloaded`.
  std::vector<GrantedGpu> requested;
  // The process is a rank whose wrapper script has set a visible list, and the plan is for that
  // list.
  bool has_wrappers_list = false;
  Plan plan;
  // A remark that the shim is to print later (see `defer_remarks`).
  std::optional<Remark> deferred;
};

// Plans for the target. Returns nothing if gpubind only has to forward the options to the ranks
// that the command will start. That never happens for a rank, or for `Role::only_preloaded`.
std::optional<Decision> decide(const Invocation& call, const Target& target, Remarks& remarks);

// The first half of `decide`, which `gpubind plan` calls by itself. It returns a decision that has
// its job, but no machine, lease or plan yet. See `JobSource` for `imagined_ranks`.
Decision read_job_of(const Target& target, const Invocation& call, const Machine& machine,
                     std::optional<int> imagined_ranks = {});

// The second half of `decide`. It takes a lease if one was asked for, and makes the plan. Returns
// false, with no plan, if the process is a job launcher whose ranks will take the lease themselves.
bool lease_and_plan(Decision& decision, const Target& target, const Invocation& call,
                    const MachineNeeds& needs);

} // namespace gpubind
