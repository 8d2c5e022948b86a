// What the user asked for, from flags, variables and config files: the policy for the planner, and
// the settings that steer gpubind itself. A count of 0 means "not given".
#pragma once

#include "planner/policy.hpp"

namespace gpubind {

enum class Command {
  run,
  plan,
  status,
  fix,
  doctor,
  selftest,
  bandwidth,
  compare,
  report,
  ask, // `gpubind --ask`; see common/protocol.hpp
  help,
  version
};
enum class EmitFormat { slurm, openmpi, sh };

constexpr std::string_view words_of(EmitFormat /*unused*/) {
  return "slurm|openmpi|sh";
}

struct Request : Policy {
  int free_count = 0; // the N of `--gpus free:N`
  int jobs_per_gpu = 1;
  int lease_grace = 60; // seconds
  bool wait = false;
  int wait_timeout = 0; // seconds

  bool no_shim = false;
  PeerMode peer = PeerMode::automatic;
  RenderMode render = RenderMode::automatic;
  std::string steer;
  bool steers_known = true; // also the libraries of the table of programs
  std::string programs;     // rows added to that table, as `facts_of_name` takes them

  std::optional<int> local_rank;
  int local_size = 0;
  std::string topology;
  std::string config;
  std::string cache = "/tmp";
  bool strict = false;
  bool unbind = false;
  bool dry_run = false;
  bool shows_place = false; // one line for each rank
  bool verbose = false;     // and every reason
  bool report = false;
  std::string log; // `syslog`, or a path from the root

  int ranks = 0;
  bool json = false;
  std::string svg;
  std::optional<EmitFormat> emit;
  bool watch = false;
  int timeout = 30;

  int runs = 12;
  std::string metric;
  bool lower_is_better = false;
  std::vector<std::string> tries;
};

constexpr int max_runs = 1000;

// A job that wants a GPU alone looks for this many sharers, so it can never be raised.
constexpr int max_jobs_per_gpu = 64;

} // namespace gpubind
