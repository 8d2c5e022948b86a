// Who started this process, and as which rank on its node.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

constexpr int max_ranks = 8192;

enum class LauncherKind {
  manual,
  torch,
  horovod,
  paddle,
  open_mpi,
  hydra,
  mvapich,
  pals,
  jsrun,
  flux,
  slurm
};

// One row for each job launcher. Lists are separated by commas.
struct JobLauncher {
  LauncherKind kind;
  std::string_view name;
  std::string_view rank_variable;
  std::string_view size_variables; // the first that is set counts
  std::string_view job_variables;  // together they tell one job from another
  std::string_view daemons;        // the names of the process that starts the ranks
  std::string_view global_ranks;   // in the whole job; here too, the first that is set counts
  std::string_view global_sizes;
};

// One row for each scheduler. Each field lists variables.
struct Scheduler {
  std::string_view ids;         // of the job, and of a step that has CPUs and GPUs of its own
  std::string_view allocation;  // set wherever the scheduler has granted the CPUs
  std::string_view gpus;        // set where the visible list is the scheduler's
  std::string_view start_marks; // set anew by its daemon for each job or task that it starts
};

// A fingerprint of the values of one column's variables; 0 if none is set.
uint64_t scheduler_values(Variables variables, std::string_view Scheduler::*column);

// The id of the job that the first of the schedulers has given; empty if there is none.
std::string_view scheduler_job(Variables variables);

struct Rank {
  const JobLauncher* launcher = nullptr; // null: the process is no rank
  int local = 0;
  int size = 0; // 0: the launcher does not tell
  uint64_t job = 0;
  std::string_view bad_variable; // if not empty, the numbers mean nothing
  std::string_view size_variable;
  std::string_view ignored_variable; // its value is no number, so it is taken for another program's
  bool is_bare = false;                 // a LOCAL_RANK with no sign of a launcher beside it

  explicit operator bool() const { return launcher != nullptr; }
};

std::span<const JobLauncher> job_launchers();

// What one launcher's variables say.
Rank read_rank(const JobLauncher& launcher, Variables variables);

struct GlobalRank {
  std::optional<int> rank;
  std::optional<int> size;
};

// For a rank that was named by hand, that of the first launcher whose variables are set.
GlobalRank read_global_rank(const JobLauncher& launcher, Variables variables);

// A rank's children inherit its variables, but are no further ranks. So a record lists the ranks
// that the variables showed when it was written, as `seen`, and a rank in that list is not new.
// Nor is a LOCAL_RANK that only repeats another launcher's number.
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
