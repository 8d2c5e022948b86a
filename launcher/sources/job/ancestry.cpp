#include "sources/job/ancestry.hpp"

#include "base/kernel.hpp"
#include "sources/job/open_mpi.hpp"
#include "system/process.hpp"

#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

struct Daemon {
  pid_t pid;
  CpuSet cpus;
  bool rebound; // a process between it and us has other CPUs than we have
};

std::optional<Daemon> find_daemon(const JobLauncher& launcher, const CpuSet& mask) {
  constexpr int max_depth = 16;
  bool rebound = false;
  pid_t pid = getppid();
  for (int depth = 0; depth < max_depth && pid > 0 && !launcher.daemons.empty(); ++depth) {
    const auto process = read_process(pid);
    if (!process)
      break;
    const CpuSet cpus = get_affinity(pid);
    if (has_field(launcher.daemons, process->name) && !cpus.empty())
      return Daemon{pid, cpus, rebound};
    rebound = rebound || cpus != mask;
    pid = process->parent;
  }
  return std::nullopt;
}

// `torchrun --virtual-local-rank` shows each worker one GPU, which its agent's list is not.
bool torchrun_dealt_gpus(const Job& job, const Daemon& agent) {
  const auto environment = read_environment(agent.pid);
  const std::string_view variable = job.gpus.vendor->variable;
  return environment && job.environment.text("LOCAL_RANK") == "0" &&
         environment->text(variable) != job.environment.text(variable);
}

void keep_own_gpus(Job& job, std::string_view launcher) {
  job.forget_other_gpus();
  job.remarks.add(Severity::reason, Code{"own-gpus"}, launcher, " gave this rank its own GPUs");
}

} // namespace

void read_ancestry(Job& job, const Machine& machine, const JobLauncher& launcher) {
  const bool narrowed = !machine.cpus().within(job.cpus);
  const bool open_mpi = launcher.kind == LauncherKind::open_mpi;
  const bool open_mpi_bound = open_mpi && job.environment.has("OMPI_MCA_orte_bound_at_launch");
  const bool one_gpu_each = launcher.kind == LauncherKind::torch && job.size > 1 &&
                            job.gpus.listed && job.gpus.allowed.size() == 1;
  if (!narrowed && !one_gpu_each)
    return;
  const std::optional<Daemon> daemon = find_daemon(launcher, job.cpus);

  if (one_gpu_each && daemon && torchrun_dealt_gpus(job, *daemon)) {
    keep_own_gpus(job, launcher.name);
    if (std::cmp_equal(job.gpus.reachable.size(), job.size))
      job.dealt_gpus = job.gpus.reachable;
  }
  if (!narrowed || (daemon ? daemon->cpus == job.cpus : !open_mpi_bound))
    return;
  if (open_mpi && daemon && !daemon->rebound &&
      has_open_mpi_default_binding(job, machine, daemon->pid, daemon->cpus)) {
    job.cpus = daemon->cpus;
    job.remarks.add(Severity::reason, Code{"cpus-divided-anew"},
                    "Open MPI bound the ranks without regard to GPUs, so the ",
                    "CPUs of its daemon are divided anew");
    return;
  }
  job.own_task().pinned = true;
  job.remarks.add(Severity::reason, Code{"cpus-kept"},
                  "this rank keeps its CPUs, which may be an explicit choice; ",
                  "turn off the binding of ", launcher.name, " to have them divided anew");
  // Where these two bind each task, they give it GPUs to match.
  if ((launcher.kind == LauncherKind::jsrun || launcher.kind == LauncherKind::flux) &&
      job.gpus.listed)
    keep_own_gpus(job, launcher.name);
}

} // namespace gpubind
