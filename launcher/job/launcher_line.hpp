// Reads a job launcher's command line, such as `mpirun -n 4 ./a.out`, to predict how many ranks it
// will start on a node and which program they will run.
#pragma once

#include "common/programs.hpp"
#include "job/hosts.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"

namespace gpubind {

// The options of srun that never take the next word as their value. Some of them accept a value
// that is attached, as in `--nice=5`.
constexpr std::string_view srun_switches =
    "-E,-H,-I,-K,-O,-Q,-X,-Z,-k,-l,-s,-u,-v,--bcast,--compress,--contiguous,--disable-status,"
    "--exact,--exclusive,--external-launcher,--hold,--immediate,--kill-on-bad-exit,--label,"
    "--multi-prog,--nice,--no-allocate,--no-kill,--oom-kill-step,--overcommit,--overlap,"
    "--oversubscribe,--preserve-env,--propagate,--pty,--quiet,--quit-on-interrupt,--reboot,"
    "--resv-ports,--send-libs,--spread-job,--test-only,--unbuffered,--use-min-nodes,--verbose,"
    "--wait-for-children,--whole,--x11";

struct LauncherLine {
  // The number of ranks on the job's first node. 0 means one rank for each GPU, which is also
  // assumed for a command with no launcher. This has no value if the line does not give the number.
  std::optional<int> ranks;
  Hosts hosts = Hosts::this_node;
  // The command that the first launcher starts. It may be another launcher, as in `srun torchrun`.
  Words task;
  Words program;               // the command that the first rank runs
  bool counts_devices = false; // the ranks of one of the launchers expect to see every GPU
  Remarks remarks;
};

// Reads `command`, which may start with wrappers and may have several launchers. `gpubind plan`
// relies on the result, and so does a lease that is taken before the launcher starts. A real rank
// does not need it, because the launcher's variables give its rank and the number of ranks. `added`
// holds the user's additions to the table of programs (see `facts_of_name`).
LauncherLine read_launcher_line(Words command, const Environment& environment,
                                std::string_view added);

} // namespace gpubind
