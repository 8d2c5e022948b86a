#include "common/rank.hpp"

namespace gpubind {
namespace {

// The order matters. If the variables of several launchers are set, and the ancestors do not show
// which launcher started the process, the earlier row wins.
constexpr std::array<JobLauncher, 11> launchers{{
    {LauncherKind::manual, "manual", "GPUBIND_LOCAL_RANK", "GPUBIND_LOCAL_SIZE", "", "", "", ""},
    {LauncherKind::torch, "torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE,LOCAL_SIZE",
     "TORCHELASTIC_RUN_ID,CROSS_RANK", "pt_elastic,torchrun", "RANK", "WORLD_SIZE"},
    {LauncherKind::horovod, "horovod", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE",
     "HOROVOD_GLOO_RENDEZVOUS_PORT", "horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"},
    {LauncherKind::paddle, "paddle", "PADDLE_LOCAL_RANK", "PADDLE_LOCAL_SIZE", "PADDLE_MASTER",
     "fleetrun", "PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE"},
    {LauncherKind::jsrun, "jsrun", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE",
     "PMIX_NAMESPACE", "jsmd", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    {LauncherKind::open_mpi, "openmpi", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
     "PMIX_NAMESPACE", "orted,orterun,prted,prterun,mpirun,mpiexec,mpirun.openmpi,mpiexec.openmpi",
     "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {LauncherKind::pals, "pals", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE,PMI_LOCAL_SIZE", "PALS_APID",
     "palsd", "PALS_RANKID,PMI_RANK", "PMI_SIZE"},
    {LauncherKind::hydra, "hydra", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "", "hydra_pmi_proxy",
     "PMI_RANK,PMI_ID", "PMI_SIZE"},
    {LauncherKind::mvapich, "mvapich", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "",
     "mpispawn", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {LauncherKind::flux, "flux", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE", "FLUX_JOB_ID", "flux-shell",
     "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    {LauncherKind::slurm, "srun", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_JOB_ID,SLURM_STEP_ID", "slurmstepd", "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS,SLURM_NTASKS"},
}};

constexpr std::array<Scheduler, 6> schedulers{{
    {"SLURM_JOB_ID,SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_STEP_GPUS,SLURM_JOB_GPUS",
     "SLURM_TASK_PID,SLURM_STEP_GPUS,SLURM_JOB_GPUS"},
    {"PBS_JOBID", "PBS_JOBID", "PBS_JOBID", "PBS_JOBCOOKIE"},
    {"LSB_JOBID", "LSB_JOBID", "LSB_JOBID", "LSB_JOBFILENAME"},
    {"FLUX_JOB_ID", "FLUX_URI,FLUX_JOB_ID", "FLUX_JOB_ID", "FLUX_KVS_NAMESPACE"},
    // Grid Engine's JOB_ID is too common a name to rely on, and HTCondor sets no id at all. Both
    // give each job a folder of its own, so we use that folder's name as the id.
    {"SGE_JOB_SPOOL_DIR", "SGE_JOB_SPOOL_DIR", "SGE_JOB_SPOOL_DIR", "SGE_JOB_SPOOL_DIR"},
    {"_CONDOR_SCRATCH_DIR", "_CONDOR_SCRATCH_DIR", "_CONDOR_SCRATCH_DIR", "_CONDOR_SCRATCH_DIR"},
}};

std::string_view first_set(Variables variables, std::string_view names) {
  while (!names.empty())
    if (const auto name = take_field(names, ','); !variables.text(name).empty())
      return name;
  return {};
}

bool is_numeral(std::string_view text) {
  if (text.starts_with('-'))
    text.remove_prefix(1);
  return !text.empty() && std::ranges::all_of(text, is_digit);
}

// Returns whether srun has started this process as a task. A batch script has SLURM_LOCALID too, so
// we go by the step id. Slurm keeps the ids from 0xfffffff0 up for its own steps, such as the shell
// of salloc.
bool in_slurm_step(Variables variables) {
  const auto step = parse_number<uint64_t>(variables.text("SLURM_STEP_ID"));
  return step && *step < 0xfffffff0U;
}

// Returns the real local rank of a worker that has LOCAL_RANK=0. `torchrun --virtual-local-rank`
// and our own `--view own` set that value in every worker. If all the nodes have the same number of
// workers, the local rank follows from the global one. Otherwise this returns 0.
int recover_torch_rank(Variables variables, int size) {
  const auto global = parse_number(variables.text("RANK"));
  const auto nodes = parse_number<int>(variables.text("GROUP_WORLD_SIZE"));
  const auto world = parse_number<int64_t>(variables.text("WORLD_SIZE"));
  const bool even = size > 0 && nodes && world == int64_t{*nodes} * size;
  return even && global >= 0 ? *global % size : 0;
}

void read_size(Rank& rank, Variables variables) {
  const LauncherKind kind = rank.launcher->kind;
  rank.size_variable = first_set(variables, rank.launcher->size_variables);
  if (rank.size_variable.empty())
    return;
  const std::string_view text = variables.text(rank.size_variable);
  std::optional<int> size = parse_number(text);
  if (kind == LauncherKind::slurm) {
    const auto node = parse_number(trim(variables.get("SLURM_NODEID").value_or("0")));
    if (!node || *node < 0) {
      rank.bad_variable = "SLURM_NODEID";
      return;
    }
    size = tasks_on_node(text, *node);
  } else if (const auto nodes = variables.text("FLUX_JOB_NNODES");
             kind == LauncherKind::flux && nodes != "1") {
    // Flux gives only the size of the whole job. On several nodes, we can tell this node's share
    // only if there are as many nodes as tasks, so that each node has one.
    if (nodes != text)
      return;
    size = 1;
  }
  if (size > 0 && size <= max_ranks)
    rank.size = *size;
  else if (rank.is_bare && !is_numeral(text))
    rank.ignored_variable = rank.size_variable;
  else
    rank.bad_variable = rank.size_variable;
}

// Returns whether a bare LOCAL_RANK only repeats the rank from another launcher. Wrappers often do
// `export LOCAL_RANK=$SLURM_LOCALID`, and that does not start a new job.
bool copies_outer_rank(const Rank& rank, Variables variables) {
  if (!rank.is_bare || !rank.bad_variable.empty())
    return false;
  return std::ranges::any_of(launchers, [&](const JobLauncher& launcher) {
    const Rank outer = &launcher == rank.launcher ? Rank{} : read_rank(launcher, variables);
    return outer && outer.local == rank.local && (rank.size == 0 || rank.size == outer.size);
  });
}

void write_seen_entry(Writer& out, const Rank& rank) {
  out << rank.launcher->name << ":" << rank.local << ":" << rank.size << ":" << rank.job;
}

} // namespace

std::span<const JobLauncher> job_launchers() {
  return launchers;
}

std::string_view scheduler_job(Variables variables) {
  for (const Scheduler& scheduler : schedulers)
    if (std::string_view ids = scheduler.ids; !first_set(variables, ids).empty())
      return base_name(variables.text(take_field(ids, ',')));
  return {};
}

uint64_t scheduler_values(Variables variables, std::string_view Scheduler::*column) {
  uint64_t values = 0;
  for (const Scheduler& scheduler : schedulers)
    for (std::string_view names = scheduler.*column; !names.empty();)
      if (const auto name = take_field(names, ','), value = variables.text(name); !value.empty())
        values = fingerprint(value, fingerprint(name, values));
  return values;
}

Rank read_rank(const JobLauncher& launcher, Variables variables) {
  const std::string_view text = variables.text(launcher.rank_variable);
  // Training scripts set LOCAL_RANK=-1 to say that they are not distributed.
  if (text.empty() || (launcher.kind == LauncherKind::torch && text == "-1") ||
      (launcher.kind == LauncherKind::slurm && !in_slurm_step(variables)))
    return {};
  Rank rank;
  rank.is_bare =
      launcher.kind == LauncherKind::torch && first_set(variables, launcher.job_variables).empty();
  // LOCAL_RANK is such a common name that other programs use it for other things. So a value that
  // is not a number is no error, unless a launcher has set it.
  if (rank.is_bare && !is_numeral(text)) {
    rank.ignored_variable = launcher.rank_variable;
    return rank;
  }
  // A script that runs alone often sets LOCAL_RANK=0 and WORLD_SIZE=1, only so that
  // torch.distributed will start. It is not a rank.
  if (rank.is_bare && text == "0" && variables.text("WORLD_SIZE") == "1")
    return {};
  rank.launcher = &launcher;
  rank.job = fingerprint(launcher.name);
  for (std::string_view names = launcher.job_variables; !names.empty();)
    rank.job = fingerprint(variables.text(take_field(names, ',')), rank.job);
  read_size(rank, variables);
  if (const auto local = parse_number(text); local >= 0 && local < max_ranks)
    rank.local = *local;
  else
    rank.bad_variable = launcher.rank_variable;
  if (launcher.kind == LauncherKind::torch && rank.local == 0)
    rank.local = recover_torch_rank(variables, rank.size);
  return rank;
}

GlobalRank read_global_rank(const JobLauncher& launcher, Variables variables) {
  if (launcher.kind == LauncherKind::manual)
    for (const JobLauncher& other : launchers)
      if (&other != &launcher && !first_set(variables, other.global_ranks).empty())
        return read_global_rank(other, variables);
  const auto number = [&](std::string_view names) {
    const std::string_view name = first_set(variables, names);
    const auto value = name.empty() ? std::nullopt : parse_number(variables.text(name));
    return value >= 0 && value < 1 << 30 ? value : std::nullopt;
  };
  return {number(launcher.global_ranks), number(launcher.global_sizes)};
}

bool is_new_rank(const Rank& rank, Variables variables, std::string_view seen,
                 std::string_view also_seen) {
  if (!rank || copies_outer_rank(rank, variables))
    return false;
  std::array<char, 64> buffer{};
  Writer seen_entry(buffer);
  write_seen_entry(seen_entry, rank);
  return !has_field(seen, seen_entry.text()) && !has_field(also_seen, seen_entry.text());
}

Rank find_rank(Variables variables, std::string_view seen, std::string_view also_seen) {
  for (const JobLauncher& launcher : launchers)
    if (const Rank rank = read_rank(launcher, variables);
        is_new_rank(rank, variables, seen, also_seen))
      return rank;
  return {};
}

void write_seen(Writer& out, Variables variables) {
  for (const JobLauncher& launcher : launchers)
    if (const Rank rank = read_rank(launcher, variables)) {
      write_seen_entry(out, rank);
      out << ",";
    }
}

std::optional<int> tasks_on_node(std::string_view list, int position) {
  while (!list.empty()) {
    std::string_view entry = trim(take_field(list, ','));
    const auto tasks = parse_number(take_field(entry, '('));
    std::optional<int> nodes = 1;
    if (!entry.empty()) {
      if (!entry.starts_with('x') || !entry.ends_with(')'))
        return std::nullopt;
      nodes = parse_number({entry.data() + 1, entry.size() - 2});
    }
    if (!tasks || !nodes || *nodes < 1)
      return std::nullopt;
    if (position < *nodes)
      return tasks;
    position -= *nodes;
  }
  return std::nullopt;
}

} // namespace gpubind
