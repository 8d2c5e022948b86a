// Reads the variables of job launchers and schedulers, to find out which launcher started this
// process and which rank the process has on its node.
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

// One row of the table of job launchers. Lists have commas between their entries. In the lists of
// variables for a size or a rank, the first variable that is set counts.
struct JobLauncher {
  LauncherKind kind;
  std::string_view name;
  std::string_view rank_variable;  // gives the rank on this node
  std::string_view size_variables; // give the number of ranks on this node
  std::string_view job_variables;  // their values together tell one job from another
  std::string_view daemons;        // the names of the process that starts the ranks on a node
  std::string_view global_ranks;   // give the rank in the whole job
  std::string_view global_sizes;   // give the number of ranks in the whole job
};

// One row of the table of schedulers. Each field is a list of variables.
struct Scheduler {
  // These hold the id of the job, and that of the step if a step has CPUs and GPUs of its own.
  std::string_view ids;
  // One of these is set wherever the scheduler has granted the process its CPUs.
  std::string_view allocation;
  // If one of these is set, the visible list is taken to come from the scheduler.
  std::string_view gpus;
  // The scheduler's daemon sets these anew for each job or task that it starts. So a changed value
  // shows that the scheduler has started a new process, even if the other variables were copied.
  std::string_view start_marks;
};

// Returns a hash of the values of all the variables in one column of the table of schedulers, or 0
// if none of them is set.
uint64_t scheduler_values(Variables variables, std::string_view Scheduler::*column);

// Returns the scheduler's id for this job, or an empty string outside a scheduler. If the variables
// of several schedulers are set, the first in the table counts.
std::string_view scheduler_job(Variables variables);

// A process's rank, as the variables of one launcher give it.
struct Rank {
  const JobLauncher* launcher = nullptr; // null if the process is not a rank
  int local = 0;                         // the rank on this node
  int size = 0;     // the number of ranks on this node, or 0 if it is not known
  uint64_t job = 0; // a hash of the launcher's name and its `job_variables`
  // The name of a variable whose value is malformed. If there is one, `local` and `size` are
  // invalid.
  std::string_view bad_variable;
  // The name of the variable that gave `size`, for messages.
  std::string_view size_variable;
  // The name of a variable such as LOCAL_RANK whose value is not a number. We assume that some
  // other program uses that name for another purpose, and ignore it.
  std::string_view ignored_variable;
  // Whether this is a "bare" LOCAL_RANK, with no sign of a launcher beside it. torchrun also sets
  // TORCHELASTIC_RUN_ID, and DeepSpeed sets CROSS_RANK.
  bool is_bare = false;

  explicit operator bool() const { return launcher != nullptr; }
};

std::span<const JobLauncher> job_launchers();

// Reads the variables of one launcher. The result converts to false if they do not describe a rank.
Rank read_rank(const JobLauncher& launcher, Variables variables);

struct GlobalRank {
  std::optional<int> rank;
  std::optional<int> size;
};

// Reads the rank and the number of ranks in the whole job. A rank that was set by hand with
// --local-rank has no variables for these, so it gets those of the first launcher that has set any.
GlobalRank read_global_rank(const JobLauncher& launcher, Variables variables);

// Returns whether `rank` is one that gpubind has not met yet. A rank's children inherit its
// variables, but they are not further ranks. So when gpubind binds a process, it lists in its
// records the ranks that the variables show at that time. `seen` and `also_seen` are such lists,
// and a rank that is in either is not new. A bare LOCAL_RANK that only repeats the rank from
// another launcher is not new either.
bool is_new_rank(const Rank& rank, Variables variables, std::string_view seen,
                 std::string_view also_seen = {});

// Returns the first new rank in the order of the table of launchers. If there may be several,
// `choose_rank` in job/ancestors.hpp looks at the ancestors to tell which is this process's.
Rank find_rank(Variables variables, std::string_view seen = {}, std::string_view also_seen = {});

// Writes the list of all the ranks that the variables show, which `find_rank` later takes as
// `seen`.
void write_seen(Writer& out, Variables variables);

// Returns the number of tasks on the node at `position`, from a Slurm list such as `2(x3),1`. That
// example means two tasks on each of the first three nodes, and one on the fourth.
std::optional<int> tasks_on_node(std::string_view list, int position);

} // namespace gpubind
