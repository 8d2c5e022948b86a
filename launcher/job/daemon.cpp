#include "job/adapter.hpp"

#include "common/programs.hpp"
#include "job/read.hpp"
#include "job/visible.hpp"
#include "os/files.hpp"

#include <utility>

namespace gpubind {
namespace {

// The variables with a list of GPUs whose values are not the ancestor's.
std::vector<std::string_view> changed_lists(const Job& job, const Environment& ancestor) {
  std::vector<std::string_view> names = list_variables(*job.gpus.vendor);
  std::erase_if(names, [&](std::string_view name) {
    return ancestor.get(name) == job.environment.get(name);
  });
  return names;
}

// `mpirun -x NAME=2,3`, `-genv NAME 2,3` and `env NAME=2,3` give all ranks the same list, unless
// a colon starts the command of other ranks.
bool gives_it_to_all(const Process& launcher, std::string_view name, std::string_view value) {
  const std::string text = join(read_command(launcher.pid), " ") + " ";
  return !contains(text, " : ") && std::ranges::any_of(std::array{"=", " "}, [&](const char* sign) {
    return contains(text, cat(name, sign, value, " "));
  });
}

// A daemon on another node than mpirun has none of the job's variables to compare with.
bool has_job_environment(const Evidence& evidence, size_t depth) {
  const auto is_front = [&](size_t at) {
    const Ancestor* ancestor = evidence.ancestors.at(at);
    return ancestor != nullptr && ancestor->environment &&
           facts_of_name(ancestor->process.name, {}, "").has(Fact::starts_ranks);
  };
  return is_front(depth) || is_front(depth + 1);
}

} // namespace

void read_daemon_cpus(Job& job, const Evidence& evidence) {
  if (evidence.machine.cpus().within(job.cpus))
    return;
  const bool open_mpi = evidence.rank.launcher->kind == LauncherKind::open_mpi;
  const auto starter = find_starter(evidence.rank, evidence.ancestors);
  const bool seen = starter && starter->named;
  const Ancestor* daemon = seen ? evidence.ancestors.at(starter->depth) : nullptr;
  const CpuSet pool = seen ? evidence.cpus_of(*daemon) : CpuSet{};
  if (pool.empty() ? !(open_mpi && job.environment.has("OMPI_MCA_orte_bound_at_launch"))
                   : pool == job.cpus)
    return;
  bool rebound = false; // by a wrapper between the daemon and us
  for (size_t depth = 0; seen && depth < starter->depth; ++depth)
    rebound = rebound || evidence.cpus_of(*evidence.ancestors.at(depth)) != job.cpus;
  if (seen && !pool.empty() && !rebound &&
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
  const size_t mine = job.gpus.allowed.size();
  const bool could_be_own = mine * job.size <= job.gpus.reachable.size();
  if (daemon == nullptr || !daemon->environment) {
    if (mine == 1 && could_be_own)
      keep_gpus(job, {});
    return;
  }
  const auto changed = changed_lists(job, *daemon->environment);
  const auto common = [&](size_t depth) {
    const Ancestor* launcher = evidence.ancestors.at(depth);
    return launcher != nullptr &&
           gives_it_to_all(launcher->process, changed[0], job.environment.text(changed[0]));
  };
  if (changed.empty() || (starter->named && (common(starter->depth) || common(starter->depth + 1))))
    return;
  // DeepSpeed writes one list for all its workers; only torchrun deals single GPUs out.
  const bool torch = evidence.rank.launcher->kind == LauncherKind::torch;
  const bool certain = torch ? job.environment.has("TORCHELASTIC_RUN_ID") && mine == 1 &&
                                   job.environment.text("LOCAL_RANK") == "0"
                             : starter->named && has_job_environment(evidence, starter->depth);
  if (!torch && evidence.policy.mode == RunMode::safe)
    keep_cpus(job, "a wrapper has chosen its GPUs");
  if (certain && (mine == 1 || could_be_own)) {
    Remarks unused;
    keep_gpus(job, read_gpu_allowance(evidence.machine, *daemon->environment, evidence.policy,
                                      job.size, unused)
                       .devices());
  } else if (mine == 1 && (could_be_own || starter->named)) {
    keep_gpus(job, {});
  } else if (could_be_own && starter->named && !torch) {
    job.gpus_may_be_own = true;
  }
}

} // namespace gpubind
