#include "job/read.hpp"

#include "common/kernel.hpp"
#include "common/programs.hpp"
#include "job/adapter.hpp"
#include "job/flux.hpp"
#include "job/slurm.hpp"
#include "job/visible.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

// Returns whether the machine has a NUMA domain whose CPUs are next to none of the memory in
// `nodes`. High-bandwidth memory and other extra nodes count as next to their domain.
bool leaves_out_a_domain(const NodeSet& nodes, const Machine& machine) {
  const auto is_listed = [&](int node) { return nodes.has(node); };
  return std::ranges::any_of(machine.nodes, [&](const NumaNode& node) {
    return node.has_memory && !nodes.has(node.id) && std::ranges::none_of(node.hbm, is_listed) &&
           std::ranges::none_of(node.other, is_listed);
  });
}

MemoryAllowance read_memory(const Machine& machine, const Request& request,
                            const GivenResources& given) {
  MemoryAllowance memory{.nodes = get_allowed_nodes(), .other_machine = !request.topology.empty()};
  const MemoryPolicy policy = get_memory_policy();
  memory.user_policy = policy.mode != MemoryMode::none && !given.our_policy;
  memory.bound = memory.user_policy && policy.mode != MemoryMode::interleave &&
                 !policy.nodes.empty() && leaves_out_a_domain(policy.nodes, machine);
  if (policy.mode == MemoryMode::bind && !policy.nodes.empty() && given.policy_limits)
    memory.nodes = policy.nodes;
  return memory;
}

// Limits a job that runs inside another rank to that rank's own GPUs. With `--view own-first`, the
// outer rank also sees the GPUs of the other ranks, but the inner job must not use those.
void keep_outer_share(GpuAllowance& gpus, const Record& outer) {
  if (outer.view != View::own_first || outer.rank < 0)
    return;
  gpus.unenforced =
      std::erase_if(gpus.allowed, [&](const GrantedGpu& granted) {
        return granted.gpu != nullptr && !has_field(outer.gpus, cat(granted.gpu->pci.address));
      }) > 0;
}

// Handles a launcher that does not say how many tasks it started on this node. This task may be the
// only one, so it keeps all its CPUs and GPUs.
void keep_what_was_given(Job& job, LauncherKind kind) {
  if (kind == LauncherKind::manual || kind == LauncherKind::torch)
    return; // a user who sets the rank by hand is assumed to start one rank for each GPU
  job.own_task().pinned = true;
  job.gpus_may_be_own = true;
  job.remarks.add(Severity::note, Code{"size-unknown"}, job.launcher, " does not tell how many ",
                  "ranks this node has, so each keeps its CPUs and GPUs; pass --local-size");
}

bool runs_several_programs(const JobLauncher& launcher, const Environment& environment) {
  if (launcher.kind == LauncherKind::open_mpi)
    return parse_number(environment.text("OMPI_NUM_APP_CTX")) > 1;
  return launcher.kind == LauncherKind::slurm && environment.has(multi_prog_variable);
}

// Fills in `job.tasks`. The table from a scheduler's plugin is exact, so we try that first.
// Otherwise we use the launcher's adapter.
void read_tasks(Job& job, const Evidence& evidence) {
  const LauncherKind kind = evidence.rank.launcher->kind;
  if (read_task_table(job, evidence.machine))
    return;
  if (kind == LauncherKind::slurm) {
    read_slurm_step(job, evidence.machine);
  } else if (kind == LauncherKind::flux) {
    read_flux_job(job, evidence);
  } else {
    read_daemon_cpus(job, evidence);
    // When jsrun binds its tasks, it gives each one the GPUs of its "resource set", a group of CPUs
    // and GPUs that one or more tasks share. We cannot tell whether this task's set has other
    // tasks.
    if (kind != LauncherKind::jsrun || !job.gpus.listed || job.tasks.empty())
      read_daemon_gpus(job, evidence);
    else if (job.gpus.allowed.size() == 1)
      keep_gpus(job, {});
    else
      job.gpus_may_be_own = true;
  }
  if (job.size == 0)
    keep_what_was_given(job, kind);
}

void keep_within_cpuset(Job& job) {
  CpuSet all = job.cpus | job.daemon_cpus;
  for (const Task& task : job.tasks)
    all |= task.cpus.value_or(CpuSet{});
  const CpuSet allowed = within_cpuset(all);
  job.cpus = job.cpus.meets(allowed) ? job.cpus & allowed : allowed;
  job.daemon_cpus &= allowed;
  for (Task& task : job.tasks)
    if (task.cpus)
      *task.cpus &= allowed;
}

void note_ignored_variables(Job& job) {
  for (const JobLauncher& launcher : job_launchers())
    if (const auto name = read_rank(launcher, job.environment.variables()).ignored_variable;
        !name.empty())
      job.remarks.add(Severity::note, Code{"variable-ignored"}, name, "=",
                      quote(job.environment.text(name)),
                      " is no number, so it is ignored; unset it");
}

// Returns the number of ranks on this node, or 0 if it is not known. If the launcher's variables do
// not give the number, a plugin's table of tasks or the `flux` command may.
int size_of(const Rank& rank, const Environment& environment) {
  if (rank.size > 0)
    return rank.size;
  int size = count_listed_tasks(environment, rank.launcher->name);
  if (size == 0 && rank.launcher->kind == LauncherKind::flux)
    size = ask_flux_for_share(environment).value_or(FluxShare{}).tasks;
  return size > rank.local ? size : 0;
}

} // namespace

CpuSet within_cpuset(const CpuSet& wanted) {
  // The kernel drops the CPUs outside the cpuset from any mask that we set. So we set the mask,
  // read it back, and restore the old one. That works with both versions of cgroups.
  const CpuSet before = get_affinity();
  if (wanted.within(before))
    return wanted;
  const CpuSet granted = set_affinity(wanted) == 0 ? get_affinity() : before;
  set_affinity(before);
  return granted;
}

Rank settle_rank(Rank started_as, Environment& environment, const Request& request) {
  if (request.local_rank)
    environment.set("GPUBIND_LOCAL_RANK", cat(*request.local_rank));
  if (request.local_size > 0)
    environment.set("GPUBIND_LOCAL_SIZE", cat(request.local_size));
  Rank rank = request.local_rank ? find_rank(environment.variables()) : started_as;
  if (request.local_size > 0) {
    if (rank.bad_variable == rank.size_variable)
      rank.bad_variable = {};
    rank.size = request.local_size;
    rank.size_variable = "--local-size";
  } else if (rank.size == 0 && started_as.size > rank.local) {
    rank.size = started_as.size;
  }
  if (!rank.bad_variable.empty())
    fail(rank.bad_variable, "=", quote(environment.text(rank.bad_variable)),
         " is malformed or past the limit of ", max_ranks,
         " ranks on a node; correct it, or pass --local-rank and --local-size");
  if (rank && rank.size > 0 && rank.local >= rank.size)
    fail("local rank ", rank.local, " (",
         request.local_rank ? "--local-rank" : rank.launcher->rank_variable,
         ") is not below the local size ", rank.size, " (", rank.size_variable,
         "); ranks count from 0, so correct one of the two");
  return rank;
}

Rank read_rank(Environment& environment, const Request& request, std::string_view seen,
               Ancestors& ancestors) {
  environment.unset("GPUBIND_LOCAL_RANK");
  return settle_rank(choose_rank(environment, seen, ancestors), environment, request);
}

GivenResources read_given_resources() {
  return {.cpus = get_affinity(), .chosen_cpus = {}, .cpus_of = [](const Ancestor& ancestor) {
            return get_affinity(ancestor.process.pid);
          }};
}

Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const JobSource& source) {
  const Rank& rank = source.rank;
  const bool uses_own_limits = !source.imagined_ranks || request.topology.empty();
  Job job;
  job.environment = environment;
  job.cpus = uses_own_limits ? source.given.cpus : machine.cpus();
  job.scheduled = scheduler_values(environment.variables(), &Scheduler::allocation) != 0;
  job.cpus_granted = job.scheduled && !machine.cpus().within(job.cpus);
  if (uses_own_limits)
    job.memory = read_memory(machine, request, source.given);
  note_ignored_variables(job);
  if (source.imagined_ranks) {
    job.rank = LocalRank{rank.local};
    job.size = *source.imagined_ranks;
  } else if (rank) {
    job.rank = LocalRank{rank.local};
    job.size = size_of(rank, environment);
    job.launcher = rank.launcher->name;
    job.mixed_programs = runs_several_programs(*rank.launcher, environment);
    job.global = read_global_rank(*rank.launcher, environment.variables());
    job.remarks.add(Severity::reason, Code{"rank"}, "local rank ", rank.local, " of ",
                    job.size > 0 ? cat(job.size) : "an unknown number", ", from ",
                    rank.launcher->rank_variable, " (", job.launcher, ")");
  }
  const int size = source.imagined_ranks == 0 ? max_gpus : job.size;
  job.gpus = read_gpu_allowance(machine, environment, request, source.sees_all_gpus ? 0 : size,
                                job.remarks);
  if (source.imagined_ranks) {
    if (rank && rank.launcher->kind == LauncherKind::slurm)
      read_slurm_step(job, machine);
    return job;
  }
  if (request.mode == RunMode::observe)
    return job;
  if (source.outer)
    keep_outer_share(job.gpus, *source.outer);
  if (rank)
    read_tasks(job, {machine, request, rank, source.ancestors, source.given.cpus_of});
  if (rank && rank.launcher->kind == LauncherKind::slurm && request.mode == RunMode::safe &&
      environment.text("SLURM_CPU_BIND_TYPE") == "none")
    keep_cpus(job, "srun was given --cpu-bind=none");
  if (source.given.chosen_cpus) {
    job.cpus = *source.given.chosen_cpus;
    keep_cpus(job, "they were chosen after gpubind had bound it");
  }
  keep_within_cpuset(job);
  return job;
}

Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const Rank& rank) {
  Ancestors ancestors = Ancestors::starting_at(getppid());
  return read_job(machine, environment, request, {rank, {}, read_given_resources(), ancestors});
}

bool expects_local_rank(const Job& job, const Rank& rank, Ancestors& ancestors) {
  const auto number = parse_number(job.environment.text("LOCAL_RANK"));
  if (!(number >= 0))
    return false;
  if (!rank || rank.launcher->kind == LauncherKind::torch ||
      rank.launcher->kind == LauncherKind::manual)
    return true;
  // This launcher does not set LOCAL_RANK itself. So either a wrapper has set it for this rank, or
  // it comes from the shell that started the job. In the second case the daemon has it too.
  const auto starter = number == rank.local ? find_starter(rank, ancestors) : std::nullopt;
  const Ancestor* daemon = starter ? ancestors.at(starter->depth) : nullptr;
  return number == rank.local &&
         (daemon == nullptr || !daemon->environment || !daemon->environment->has("LOCAL_RANK"));
}

} // namespace gpubind
