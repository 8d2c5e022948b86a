// Who started this process, and as which rank on its node.
#pragma once

#include "common/chars.hpp"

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
  std::string_view ignored_variable; // its value is no number, so it is taken for another program's
  bool lone = false;                 // a LOCAL_RANK with no sign of a launcher beside it

  explicit operator bool() const { return launcher != nullptr; }
};

std::span<const JobLauncher> job_launchers();

// What one launcher's variables say.
Rank read_rank(const JobLauncher& launcher, Variables variables);

// False for a rank that a `seen` list has with the same numbers: gpubind has dealt with it in an
// ancestor. False too for a LOCAL_RANK that only repeats another launcher's number.
bool is_new_rank(const Rank& rank, Variables variables, std::string_view seen,
                 std::string_view also_seen = {});

// The first new rank in the order of the table. If there are several, the launcher looks at the
// ancestors to tell which is this process's.
Rank find_rank(Variables variables, std::string_view seen = {}, std::string_view also_seen = {});

// Lists the launchers present, in the form that `find_rank` takes as `seen`.
void write_seen(Writer& out, Variables variables);

// The number of tasks that a Slurm list such as `2(x3),1` gives to the node at `position`.
std::optional<int> tasks_on_node(std::string_view list, int position);

} // namespace gpubind
