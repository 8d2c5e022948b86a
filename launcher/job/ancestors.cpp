#include "job/ancestors.hpp"

#include "common/programs.hpp"
#include "os/child.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

constexpr size_t max_depth = 64;

bool is_daemon_of(const Rank& rank, const Ancestor& ancestor) {
  if (has_field(rank.launcher->daemons, ancestor.process.name))
    return true;
  // DeepSpeed, `python -m torch.distributed.run` and Paddle's launcher do not have the process
  // names that the table of launchers lists. So we recognise them by their command lines.
  if (rank.launcher->kind != LauncherKind::torch && rank.launcher->kind != LauncherKind::paddle)
    return false;
  const std::vector<std::string> command = read_command(ancestor.process.pid);
  const Facts facts = facts_of_command(Words(argv_of(command)).first(command.size()), "");
  return facts.has(Fact::starts_ranks) && facts.has(Fact::counts_devices);
}

// Returns whether the ancestor started without this rank's variables, or with those of another rank
// or job. Returns false if its variables cannot be read.
bool lacks_rank(const Rank& rank, const Ancestor& ancestor) {
  if (!ancestor.environment)
    return false;
  const Rank own = read_rank(*rank.launcher, ancestor.environment->variables());
  return !own || own.local != rank.local || own.job != rank.job;
}

// Returns whether the rank's variables were only inherited by a Slurm batch script. sbatch copies
// the whole environment of its caller into the script, so if a rank calls sbatch, the script looks
// like that rank. We can tell because slurmstepd has `.batch]` in its process title when it runs a
// batch script rather than a task.
bool came_with_batch_script(const Rank& rank, Variables variables, Ancestors& ancestors) {
  if (!variables.get("SLURM_TASK_PID"))
    return false;
  for (size_t depth = 0; const Ancestor* ancestor = ancestors.at(depth); ++depth) {
    if (ancestor->process.name == "slurmstepd") {
      // If slurmstepd is our parent, this is the script's own process. The script may then have set
      // the variables on purpose, as in `export LOCAL_RANK=0; exec ...`.
      const bool by_hand =
          depth == 0 && (rank.is_bare || rank.launcher->kind == LauncherKind::manual);
      return !by_hand && contains(join(read_command(ancestor->process.pid), " "), ".batch]");
    }
    if (is_daemon_of(rank, *ancestor) || lacks_rank(rank, *ancestor))
      break;
  }
  return false;
}

} // namespace

Ancestors::Ancestors(std::vector<Ancestor> ancestors, bool complete)
    : known_(std::move_iterator(ancestors.begin()), std::move_iterator(ancestors.end())),
      complete_(complete) {}

Ancestors Ancestors::starting_at(pid_t parent) {
  Ancestors ancestors;
  ancestors.next_ = parent;
  return ancestors;
}

const Ancestor* Ancestors::at(size_t depth) {
  while (known_.size() <= std::min(depth, max_depth) && next_ > 0) {
    const Process process = read_process(next_);
    if (process.pid == 0) // /proc mounted with `hidepid` hides other users' processes
      complete_ = false;
    else
      known_.push_back({process, read_environment(next_)});
    next_ = process.parent;
  }
  return depth < known_.size() ? &known_[depth] : nullptr;
}

bool Ancestors::is_complete() const {
  // The initial PID namespace always has this inode number. In any other, we cannot see the
  // ancestors outside the namespace.
  return complete_ ? *complete_ : read_link("/proc/self/ns/pid") == "pid:[4026531836]";
}

std::optional<Starter> find_starter(const Rank& rank, Ancestors& ancestors) {
  std::optional<Starter> nearest_without_rank;
  for (size_t depth = 0; const Ancestor* ancestor = ancestors.at(depth); ++depth) {
    if (!rank.is_bare && is_daemon_of(rank, *ancestor))
      return Starter{depth, true};
    if (!nearest_without_rank && lacks_rank(rank, *ancestor))
      nearest_without_rank = Starter{depth, false};
    if (nearest_without_rank && rank.launcher->kind == LauncherKind::torch)
      break; // any Python program may set LOCAL_RANK, so do not look further for a known name
  }
  return nearest_without_rank;
}

Rank choose_rank(const Environment& environment, std::string_view seen, Ancestors& ancestors) {
  const Variables variables = environment.variables();
  std::vector<Rank> ranks;
  for (const JobLauncher& launcher : job_launchers())
    if (const Rank rank = read_rank(launcher, variables);
        is_new_rank(rank, variables, seen) && !came_with_batch_script(rank, variables, ancestors))
      ranks.push_back(rank);
  if (ranks.empty())
    return {};
  if (ranks.size() == 1 || ranks[0].launcher->kind == LauncherKind::manual)
    return ranks[0];
  for (size_t depth = 0; const Ancestor* ancestor = ancestors.at(depth); ++depth) {
    for (const Rank& rank : ranks)
      if (!rank.is_bare && is_daemon_of(rank, *ancestor))
        return rank;
    for (const Rank& rank : ranks)
      if (lacks_rank(rank, *ancestor))
        return rank;
  }
  return ranks[0];
}

bool has_no_launcher(const Rank& rank, Ancestors& ancestors) {
  if (rank.is_bare || rank.launcher->kind == LauncherKind::manual)
    return rank.is_bare;
  const auto starter = find_starter(rank, ancestors);
  return starter && !starter->is_daemon && ancestors.is_complete();
}

} // namespace gpubind
