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
  // DeepSpeed, `python -m torch.distributed.run` and Paddle's launcher go by other names.
  if (rank.launcher->kind != LauncherKind::torch && rank.launcher->kind != LauncherKind::paddle)
    return false;
  const std::vector<std::string> command = read_command(ancestor.process.pid);
  const Facts facts = facts_of_command(Words(argv_of(command)).first(command.size()), "");
  return facts.has(Fact::starts_ranks) && facts.has(Fact::counts_devices);
}

bool lacks(const Rank& rank, const Ancestor& ancestor) {
  if (!ancestor.environment)
    return false;
  const Rank own = read_rank(*rank.launcher, ancestor.environment->variables());
  return !own || own.local != rank.local || own.job != rank.job;
}

// sbatch copies the variables of whoever calls it, a rank's too, into the batch script. Slurm's
// daemon says in its title that it runs such a script, and no task.
bool came_with_batch_script(const Rank& rank, Variables variables, Ancestors& ancestors) {
  if (!variables.get("SLURM_TASK_PID"))
    return false;
  for (size_t depth = 0; const Ancestor* ancestor = ancestors.at(depth); ++depth) {
    if (ancestor->process.name == "slurmstepd") {
      // The script's own process may have set them since, as `export LOCAL_RANK=0; exec ...` does.
      const bool by_hand = depth == 0 && (rank.is_bare || rank.launcher->kind == LauncherKind::manual);
      return !by_hand && contains(join(read_command(ancestor->process.pid), " "), ".batch]");
    }
    if (is_daemon_of(rank, *ancestor) || lacks(rank, *ancestor))
      break;
  }
  return false;
}

} // namespace

Ancestors::Ancestors(std::vector<Ancestor> ancestors, bool whole)
    : known_(std::move_iterator(ancestors.begin()), std::move_iterator(ancestors.end())),
      whole_(whole) {}

Ancestors Ancestors::starting_at(pid_t parent) {
  Ancestors ancestors;
  ancestors.next_ = parent;
  return ancestors;
}

const Ancestor* Ancestors::at(size_t depth) {
  while (known_.size() <= std::min(depth, max_depth) && next_ > 0) {
    const Process process = read_process(next_);
    if (process.pid == 0) // `hidepid` hides other users' processes
      whole_ = false;
    else
      known_.push_back({process, read_environment(next_)});
    next_ = process.parent;
  }
  return depth < known_.size() ? &known_[depth] : nullptr;
}

bool Ancestors::is_whole() const {
  // The kernel gives its first PID namespace a fixed number.
  return whole_ ? *whole_ : read_link("/proc/self/ns/pid") == "pid:[4026531836]";
}

std::optional<Starter> find_starter(const Rank& rank, Ancestors& ancestors) {
  std::optional<Starter> unnamed;
  for (size_t depth = 0; const Ancestor* ancestor = ancestors.at(depth); ++depth) {
    if (!rank.is_bare && is_daemon_of(rank, *ancestor))
      return Starter{depth, true};
    if (!unnamed && lacks(rank, *ancestor))
      unnamed = Starter{depth, false};
    if (unnamed && rank.launcher->kind == LauncherKind::torch)
      break; // its launchers are Python programs, of any name
  }
  return unnamed;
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
      if (lacks(rank, *ancestor))
        return rank;
  }
  return ranks[0];
}

bool has_no_launcher(const Rank& rank, Ancestors& ancestors) {
  if (rank.is_bare || rank.launcher->kind == LauncherKind::manual)
    return rank.is_bare;
  const auto starter = find_starter(rank, ancestors);
  return starter && !starter->named && ancestors.is_whole();
}

} // namespace gpubind
