// Gets everything ready for executing a program. `gpubind -- command`, `--dry-run` and the shim's
// question all go through the functions below, so they cannot disagree.
//
// This is the place to start reading the folder. A launch has six steps:
//
// 1. Read what was inherited (invocation.hpp, earlier_binding.hpp). If gpubind has already bound an
//    ancestor, work out what this process would have had without that binding. Merge the options
//    from flags, variables and config files, and find the process's rank.
// 2. Classify the command (classify.hpp). It may be a rank, a job launcher, a plain program, or a
//    process that only has the shim preloaded.
// 3. Decide (decision.hpp). Read the machine and the job, take a lease under `--gpus free`, and
//    call the planner.
// 4. Build the program's environment (program_environment.hpp). It gets the plan's variables, such
//    as CUDA_VISIBLE_DEVICES, and two records. GPUBIND_STATE tells the shim what to do, and
//    GPUBIND_JOB tells how to undo the binding. The shim is added to LD_PRELOAD (preload.hpp).
// 5. Set this process's CPUs and memory policy (exec.hpp), and print the remarks (remarks.hpp).
// 6. Execute the program, which inherits all of that.
//
// One job may go through these steps several times. Take `gpubind --gpus 1,2 -- ./job.sh`, where
// the script runs `mpirun -n 2 ./a.out`:
//
// - The script is a plain program. It is bound to GPUs 1 and 2 and to CPUs next to them.
// - When mpirun starts, its shim sees a job launcher and asks the command (ask/shim_question.cpp).
//   The command undoes the script's binding, but keeps the limit to the two GPUs (picked_gpus.hpp).
//   It also has mpirun pass gpubind's variables on to other nodes (forward.hpp).
// - When each ./a.out starts, its shim sees a new rank and asks too. The rank gets one of the two
//   GPUs, and its share of the CPUs.
//
// Other programs that the script runs, such as `ls`, just inherit its binding. Where that is in
// doubt, inherited_plan.hpp decides whether a program needs a new plan.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// A program that is about to be executed, and what it is to be given.
struct Launch {
  std::string path;
  std::vector<std::string> command;
  Environment environment = {};

  // There is no decision if the command only passes the options on to the ranks that it starts.
  std::optional<Decision> decision = {};
  Remarks remarks = {};
};

// Plans for the target, and fills in the rest of the launch (steps 3 and 4). This may take a lease,
// but it changes nothing in this process. A job launcher's command may get more arguments.
void prepare_launch(Launch& launch, const Invocation& call, const Target& target);

// Gives this process the CPUs and the memory policy of the launch, and writes the log's first line.
void bind_for_launch(Launch& launch, const Invocation& call, const Target& target);

// Returns the name by which messages call the program.
std::string_view name_of(const Program& program);

} // namespace gpubind
