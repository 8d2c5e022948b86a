// What a job launcher's command line says of the ranks that it would start.
#pragma once

#include "common/programs.hpp"
#include "job/hosts.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"

namespace gpubind {

// srun's options that take no value, or only an attached one.
constexpr std::string_view srun_switches =
    "-E,-H,-I,-K,-O,-Q,-X,-Z,-k,-l,-s,-u,-v,--bcast,--compress,--contiguous,--disable-status,"
    "--exact,--exclusive,--external-launcher,--hold,--immediate,--kill-on-bad-exit,--label,"
    "--multi-prog,--nice,--no-allocate,--no-kill,--oom-kill-step,--overcommit,--overlap,"
    "--oversubscribe,--preserve-env,--propagate,--pty,--quiet,--quit-on-interrupt,--reboot,"
    "--resv-ports,--send-libs,--spread-job,--test-only,--unbuffered,--use-min-nodes,--verbose,"
    "--wait-for-children,--whole,--x11";

struct LauncherLine {
  // On the first node. 0 stands for one on each GPU, and nothing for a line that does not tell.
  std::optional<int> ranks;
  Hosts hosts = Hosts::this_node;
  Words task;                  // what the first launcher starts, which may be another launcher
  Words program;               // what the first rank runs
  bool counts_devices = false; // a launcher's ranks expect to see every GPU
  Remarks remarks;
};

// `plan` goes by this, and so does a lease that is taken in front of the launcher. A real rank is
// told its place by the launcher. `added` extends the table of programs.
LauncherLine read_launcher_line(Words command, const Environment& environment,
                                std::string_view added);

} // namespace gpubind
