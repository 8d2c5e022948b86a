// Who started this process, and as which rank on its node.
#pragma once

#include "base/chars.hpp"

namespace gpubind {

constexpr int max_ranks = 8192;

enum class LauncherKind { manual, torch, open_mpi, hydra, mvapich, pals, jsrun, flux, slurm };

// One row for each job launcher. Lists are separated by commas.
struct JobLauncher {
  LauncherKind kind;
  std::string_view name;
  std::string_view rank_variable;
  std::string_view size_variables; // the first that is set counts
  std::string_view job_variables;  // together they tell one job from another
  std::string_view daemons;        // the names of the process that starts the ranks
};

struct Rank {
  const JobLauncher* launcher = nullptr; // null: the process is no rank
  int local = 0;
  int size = 0; // 0: the launcher does not tell
  uint64_t job = 0;
  std::string_view bad_variable; // if not empty, the numbers mean nothing
  std::string_view size_variable;

  explicit operator bool() const { return launcher != nullptr; }
};

// Innermost first.
std::span<const JobLauncher> job_launchers();

// The rank that the innermost launcher gave. Launchers listed in `seen`, with the same numbers as
// now, are passed over: they started an ancestor that is bound already.
Rank find_rank(Variables variables, std::string_view seen = {});

// Lists the launchers present, in the form that `find_rank` takes as `seen`.
void write_seen(Writer& out, Variables variables);

// The number of tasks that a Slurm list such as `2(x3),1` gives to the node at `position`.
std::optional<int> tasks_on_node(std::string_view list, int position);

// Whether the command starts ranks (mpirun, torchrun, ...) and so is none itself.
bool is_job_launcher(std::span<const char* const> command);

bool is_python(std::string_view program);

} // namespace gpubind
