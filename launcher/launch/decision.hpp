// From an invocation to a plan. A run, `plan`, --dry-run, the preload, the library and the plugins
// all come through here, so they cannot disagree.
#pragma once

#include "launch/invocation.hpp"

namespace gpubind {

// The process that is to be placed.
struct Occasion {
  Words command = {};
  std::string path = {};   // of the command's program, where it is known
  pid_t process = 0;       // that becomes the program; 0: this one
  bool pretends = false;   // nothing is to be leased
  bool by_preload = false; // nobody put gpubind in front of this very command
};

// The job and the plan point into the machine, which it owns.
struct Decision {
  std::unique_ptr<Machine> machine;
  Job job;
  Request request; // as it was applied
  Plan plan;

  // For the descendants: see `UndoRecord`.
  Facts facts;
  CpuSet given_cpus;
  std::string confined_gpus;
  bool head = false;
  bool provisional = false; // the command names a launcher, which will be planned for anew
  bool leased = false;
  bool spends_share = true;    // the options that pick a rank's share are applied
  bool had_our_policy = false; // the process came with a memory policy that gpubind set
};

// Nothing if there is no more to do here than to pass the options on: the command starts ranks,
// and each will be placed where it starts. The preload always gets a decision.
std::optional<Decision> decide(const Invocation& call, const Occasion& occasion);

// What `gpubind plan` shows: the real job inside one, and otherwise a job that is only thought of.
Decision decide_plan(const Invocation& call);

// What the table of programs says of the command.
Facts facts_of(const Invocation& call, const Occasion& occasion);

} // namespace gpubind
