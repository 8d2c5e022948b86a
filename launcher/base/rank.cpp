#include "base/rank.hpp"

namespace gpubind {
namespace {

// Innermost first: each can run inside those below it, and inherits their variables.
constexpr std::array<JobLauncher, 9> launchers{{
    {LauncherKind::manual, "manual", "GPUBIND_LOCAL_RANK", "GPUBIND_LOCAL_SIZE", "", ""},
    {LauncherKind::torch, "torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE,LOCAL_SIZE",
     "TORCHELASTIC_RUN_ID,CROSS_RANK", "pt_elastic,torchrun"},
    {LauncherKind::jsrun, "jsrun", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE",
     "PMIX_NAMESPACE", "jsmd"},
    {LauncherKind::open_mpi, "openmpi", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
     "PMIX_NAMESPACE", "orted,orterun,prted,prterun,mpirun,mpiexec,mpirun.openmpi,mpiexec.openmpi"},
    {LauncherKind::pals, "pals", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_APID", "palsd"},
    {LauncherKind::hydra, "hydra", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "", "hydra_pmi_proxy"},
    {LauncherKind::mvapich, "mvapich", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "",
     "mpispawn"},
    {LauncherKind::flux, "flux", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE", "FLUX_JOB_ID",
     "flux-shell"},
    {LauncherKind::slurm, "srun", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_JOB_ID,SLURM_STEP_ID", "slurmstepd"},
}};

constexpr std::string_view launcher_commands =
    "torchrun,deepspeed,accelerate,srun,salloc,sbatch,flux,jsrun,aprun,mpirun_rsh,"
    "hydra_bstrap_proxy";
constexpr std::string_view launcher_modules =
    "torch.distributed.run,torch.distributed.launch,deepspeed.launcher.launch,"
    "deepspeed.launcher.runner,accelerate.commands.launch";

std::string_view first_set(Variables variables, std::string_view names) {
  while (!names.empty())
    if (const auto name = take_field(names, ','); !variables.text(name).empty())
      return name;
  return {};
}

// A batch shell has SLURM_LOCALID too, so the step id decides. The ids from 0xfffffff0 up belong
// to Slurm's own steps, the shell of salloc among them.
bool in_slurm_step(Variables variables) {
  const auto step = parse_number<uint64_t>(variables.text("SLURM_STEP_ID"));
  return step && *step < 0xfffffff0U;
}

// `torchrun --virtual-local-rank` and `--view own` set LOCAL_RANK=0 in every worker. Where the
// nodes are equally full, the global rank still tells the workers apart.
int unmask_torch_rank(Variables variables, int size) {
  const auto global = parse_number(variables.text("RANK"));
  const auto nodes = parse_number<int>(variables.text("GROUP_WORLD_SIZE"));
  const auto world = parse_number<int64_t>(variables.text("WORLD_SIZE"));
  const bool even = size > 0 && nodes && world == int64_t{*nodes} * size;
  return even && global >= 0 ? *global % size : 0;
}

void read_size(Rank& rank, Variables variables) {
  const LauncherKind kind = rank.launcher->kind;
  rank.size_variable = first_set(variables, rank.launcher->size_variables);
  // Flux tells the size of the job only, which is the node's when there is one node.
  if (rank.size_variable.empty() ||
      (kind == LauncherKind::flux && variables.text("FLUX_JOB_NNODES") != "1"))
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
  }
  if (size > 0 && size <= max_ranks)
    rank.size = *size;
  else
    rank.bad_variable = rank.size_variable;
}

Rank read_rank(const JobLauncher& launcher, Variables variables) {
  const std::string_view text = variables.text(launcher.rank_variable);
  // Training scripts spell "not distributed" as LOCAL_RANK=-1.
  if (text.empty() || (launcher.kind == LauncherKind::torch && text == "-1") ||
      (launcher.kind == LauncherKind::slurm && !in_slurm_step(variables)))
    return {};
  Rank rank;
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
    rank.local = unmask_torch_rank(variables, rank.size);
  return rank;
}

// Wrappers and scripts export LOCAL_RANK from their MPI or Slurm rank. That starts no new job.
bool copies_outer_rank(const Rank& rank, Variables variables) {
  if (rank.launcher->kind != LauncherKind::torch || !rank.bad_variable.empty() ||
      !first_set(variables, rank.launcher->job_variables).empty())
    return false;
  return std::ranges::any_of(launchers, [&](const JobLauncher& launcher) {
    const Rank outer = &launcher == rank.launcher ? Rank{} : read_rank(launcher, variables);
    return outer && outer.local == rank.local && (rank.size == 0 || rank.size == outer.size);
  });
}

void write_mark(Writer& out, const Rank& rank) {
  out << rank.launcher->name << ":" << rank.local << ":" << rank.size << ":" << rank.job;
}

bool is_launcher_name(std::string_view name) {
  return has_field(launcher_commands, name) || name.starts_with("mpirun.") ||
         name.starts_with("mpiexec.") ||
         std::ranges::any_of(launchers,
                             [&](const JobLauncher& row) { return has_field(row.daemons, name); });
}

} // namespace

std::span<const JobLauncher> job_launchers() {
  return launchers;
}

Rank find_rank(Variables variables, std::string_view seen) {
  for (const JobLauncher& launcher : launchers) {
    const Rank rank = read_rank(launcher, variables);
    if (!rank || copies_outer_rank(rank, variables))
      continue;
    std::array<char, 64> buffer{};
    Writer mark(buffer);
    write_mark(mark, rank);
    if (!has_field(seen, mark.text()))
      return rank;
  }
  return {};
}

void write_seen(Writer& out, Variables variables) {
  for (const JobLauncher& launcher : launchers)
    if (const Rank rank = read_rank(launcher, variables)) {
      write_mark(out, rank);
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

bool is_python(std::string_view program) {
  std::string_view name = base_name(program);
  while (!name.empty() && (is_digit(name.back()) || name.back() == '.'))
    name.remove_suffix(1);
  return has_field("python,pypy,ipython", name);
}

bool is_job_launcher(std::span<const char* const> command) {
  // `#!/usr/bin/env python` and `env NAME=value torchrun` put env in front.
  if (!command.empty() && base_name(command[0]) == "env")
    do
      command = command.subspan(1);
    while (!command.empty() && std::string_view(command[0]).find('=') != std::string_view::npos);
  if (command.empty())
    return false;
  if (!is_python(command[0]))
    return is_launcher_name(base_name(command[0]));
  for (size_t i = 1; i < command.size(); ++i) {
    const std::string_view word = command[i];
    if (word == "-m")
      return i + 1 < command.size() && has_field(launcher_modules, command[i + 1]);
    if (!word.starts_with('-'))
      return is_launcher_name(base_name(word));
  }
  return false;
}

} // namespace gpubind
