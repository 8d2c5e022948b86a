// From an invocation to a plan: classify the process, read its job, take a lease, and plan. A run,
// `plan`, the preload and the library all come through here, so they cannot disagree.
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
  Rank rank;              // nothing unless `is_rank`
  LauncherLine line = {}; // empty unless the program starts ranks
};

// `path` is that of the command's program, where it is known.
Target classify_command(const Invocation& call, Words command, const std::string& path,
                        bool by_preload = false);

// The job and the plan point into the machine.
struct Decision {
  std::unique_ptr<Machine> machine;
  Job job;
  Request request; // as it was applied
  GivenResources given;
  Lease lease;
  std::string picked_gpus;           // see `UndoRecord::gpus`
  std::vector<GrantedGpu> requested; // the same GPUs, unless the process is a bystander
  bool has_wrappers_list = false;    // it is a rank that is planned for the list that it has now
  Plan plan;
  std::optional<Remark> deferred; // see `defer_remarks`
};

// Nothing if there is no more to do here than to pass the options on to the ranks that the command
// starts. A rank and a bystander always get a decision.
std::optional<Decision> decide(const Invocation& call, const Target& target, Remarks& remarks);

Decision read_job_of(const Target& target, const Invocation& call, const Machine& machine,
                     std::optional<int> imagined_ranks = {});

bool lease_and_plan(Decision& decision, const Target& target, const Invocation& call,
                    const MachineNeeds& needs);

} // namespace gpubind
