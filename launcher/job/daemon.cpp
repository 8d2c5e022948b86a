// The adapter for launchers that tell a process only its rank and the number of ranks. It learns
// the rest by comparing the process with the launcher's daemon. See adapter.hpp.

#include "job/adapter.hpp"

#include "common/programs.hpp"
#include "job/read.hpp"
#include "job/visible.hpp"
#include "os/files.hpp"

#include <utility>

namespace gpubind {
namespace {

// Returns the names of the visible-list variables whose values differ between this process and the
// ancestor.
std::vector<std::string_view> changed_lists(const Job& job, const Environment& ancestor) {
  std::vector<std::string_view> names = list_variables(*job.gpus.vendor);
  std::erase_if(names, [&](std::string_view name) {
    return ancestor.get(name) == job.environment.get(name);
  });
  return names;
}

// Returns whether the launcher's command line sets the variable `name` to `value` for all ranks, as
// `mpirun -x NAME=2,3`, `-genv NAME 2,3` and `env NAME=2,3` do. A line with a colon does not count:
// the colon starts the command of further ranks, and they may get another value.
bool sets_list_for_all_ranks(const Process& launcher, std::string_view name,
                             std::string_view value) {
  const std::string text = join(read_command(launcher.pid), " ") + " ";
  return !contains(text, " : ") && std::ranges::any_of(std::array{"=", " "}, [&](const char* sign) {
    return contains(text, cat(name, sign, value, " "));
  });
}

// Returns whether the daemon at `depth` has the variables with which the user started the job. It
// has them if it is the launcher itself, such as mpirun, or the launcher's child. A daemon on
// another node does not, so a difference between its list and the rank's proves nothing.
bool has_job_environment(const Evidence& evidence, size_t depth) {
  const auto is_launcher = [&](size_t at) {
    const Ancestor* ancestor = evidence.ancestors.at(at);
    return ancestor != nullptr && ancestor->environment &&
           facts_of_name(ancestor->process.name, {}, "").has(Fact::starts_ranks);
  };
  return is_launcher(depth) || is_launcher(depth + 1);
}

} // namespace

void read_daemon_cpus(Job& job, const Evidence& evidence) {
  if (evidence.machine.cpus().within(job.cpus))
    return;
  const bool open_mpi = evidence.rank.launcher->kind == LauncherKind::open_mpi;
  const auto starter = find_starter(evidence.rank, evidence.ancestors);
  const bool found_daemon = starter && starter->is_daemon;
  const Ancestor* daemon = found_daemon ? evidence.ancestors.at(starter->depth) : nullptr;
  const CpuSet pool = found_daemon ? evidence.cpus_of(*daemon) : CpuSet{};
  // There is nothing to record if the rank has the same CPUs as the daemon. If we cannot see the
  // daemon, we assume that their CPUs are the same, unless Open MPI says in a variable that it has
  // bound the rank.
  if (pool.empty() ? !(open_mpi && job.environment.has("OMPI_MCA_orte_bound_at_launch"))
                   : pool == job.cpus)
    return;
  // Find out whether a wrapper between the daemon and this process has changed the CPUs. If so, the
  // binding is the user's choice, even if it looks like the launcher's default.
  bool rebound = false;
  for (size_t depth = 0; found_daemon && depth < starter->depth; ++depth)
    rebound = rebound || evidence.cpus_of(*evidence.ancestors.at(depth)) != job.cpus;
  if (found_daemon && !pool.empty() && !rebound &&
      (open_mpi
           ? has_open_mpi_default_binding(job, evidence.machine, daemon->process.pid, pool)
           : evidence.rank.launcher->kind == LauncherKind::hydra &&
                 has_intel_mpi_default_binding(job, evidence.ancestors.at(starter->depth + 1))))
    return note_default_binding(job, pool,
                                open_mpi ? open_mpi_masks(job, evidence.machine, pool,
                                                          within_cpuset(evidence.machine.cpus()))
                                         : std::vector<CpuSet>{});
  keep_cpus(job, cat("they may be an explicit choice; turn off the binding of ", job.launcher,
                     " to have them divided anew"));
}

void read_daemon_gpus(Job& job, const Evidence& evidence) {
  if (job.size < 2 || !job.gpus.listed || job.gpus.allowed.empty())
    return;
  const auto starter = find_starter(evidence.rank, evidence.ancestors);
  const Ancestor* daemon = starter ? evidence.ancestors.at(starter->depth) : nullptr;
  const size_t list_size = job.gpus.allowed.size();
  // The list can be this rank's own only if the node has that many GPUs for every rank.
  const bool could_be_own = list_size * job.size <= job.gpus.reachable.size();
  if (daemon == nullptr || !daemon->environment) {
    if (list_size == 1 && could_be_own)
      keep_gpus(job, {});
    return;
  }
  const auto changed = changed_lists(job, *daemon->environment);
  const auto is_set_for_all = [&](size_t depth) {
    const Ancestor* launcher = evidence.ancestors.at(depth);
    return launcher != nullptr &&
           sets_list_for_all_ranks(launcher->process, changed[0], job.environment.text(changed[0]));
  };
  if (changed.empty() || (starter->is_daemon &&
                          (is_set_for_all(starter->depth) || is_set_for_all(starter->depth + 1))))
    return;
  // The list differs from the daemon's, but that does not always mean that it was set for this rank
  // alone. DeepSpeed, for example, writes one list for all its workers. Of the launchers that set
  // LOCAL_RANK, only `torchrun --virtual-local-rank` gives each worker a single GPU of its own, and
  // it also sets LOCAL_RANK=0.
  const bool torch = evidence.rank.launcher->kind == LauncherKind::torch;
  const bool is_set_per_rank =
      torch ? job.environment.has("TORCHELASTIC_RUN_ID") && list_size == 1 &&
                  job.environment.text("LOCAL_RANK") == "0"
            : starter->is_daemon && has_job_environment(evidence, starter->depth);
  if (!torch && evidence.policy.mode == RunMode::safe)
    keep_cpus(job, "a wrapper has chosen its GPUs");
  if (is_set_per_rank && (list_size == 1 || could_be_own)) {
    Remarks unused;
    keep_gpus(job, read_gpu_allowance(evidence.machine, *daemon->environment, evidence.policy,
                                      job.size, unused)
                       .devices());
  } else if (list_size == 1 && (could_be_own || starter->is_daemon)) {
    keep_gpus(job, {});
  } else if (could_be_own && starter->is_daemon && !torch) {
    job.gpus_may_be_own = true;
  }
}

} // namespace gpubind
