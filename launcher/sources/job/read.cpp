#include "sources/job/read.hpp"

#include "base/kernel.hpp"
#include "sources/job/ancestry.hpp"
#include "sources/job/slurm.hpp"
#include "sources/job/visible.hpp"

namespace gpubind {
namespace {

MemoryAllowance read_memory(const Request& request, const std::optional<Record>& outer) {
  MemoryAllowance memory{get_allowed_nodes(), false, !request.topology.empty()};
  const MemoryPolicy policy = get_memory_policy();
  const bool ours = outer && outer->memory == policy.mode && outer->nodes == policy.nodes;
  memory.user_policy = policy.mode != MemoryMode::none && !ours;
  if (policy.mode == MemoryMode::bind && !policy.nodes.empty())
    memory.nodes = policy.nodes;
  return memory;
}

// Under own-first an outer rank sees its neighbours' GPUs too, but may not hand them on.
void keep_outer_share(GpuAllowance& gpus, const Record& outer) {
  if (outer.view != View::own_first || outer.rank < 0)
    return;
  gpus.unenforced =
      std::erase_if(gpus.allowed, [&](const GrantedGpu& granted) {
        return granted.gpu != nullptr && !has_field(outer.gpus, cat(granted.gpu->pci.address));
      }) > 0;
}

bool has_torch_rank(const Environment& environment) {
  return parse_number(environment.text("LOCAL_RANK")) >= 0;
}

} // namespace

CpuSet within_cpuset(const CpuSet& wanted) {
  // The kernel cuts a mask down to the cpuset, whichever version of cgroups holds it.
  const CpuSet before = get_affinity();
  if (wanted.within(before))
    return wanted;
  const CpuSet granted = set_affinity(wanted) == 0 ? get_affinity() : before;
  set_affinity(before);
  return granted;
}

Rank read_rank(Environment& environment, const Request& request,
               const std::optional<Record>& outer) {
  const std::string_view seen = outer ? outer->seen : "";
  environment.unset("GPUBIND_LOCAL_RANK");
  const Rank started_as = find_rank(environment.variables(), seen);
  if (request.local_rank)
    environment.set("GPUBIND_LOCAL_RANK", cat(*request.local_rank));
  if (request.local_size > 0)
    environment.set("GPUBIND_LOCAL_SIZE", cat(request.local_size));
  Rank rank = request.local_rank ? find_rank(environment.variables(), seen) : started_as;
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

Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const Rank& rank, const std::optional<Record>& outer) {
  Job job;
  job.environment = environment;
  job.program.counts_devices = has_torch_rank(environment);
  job.cpus = get_affinity();
  job.memory = read_memory(request, outer);
  if (rank) {
    job.rank = LocalRank{rank.local};
    job.size = rank.size;
    job.launcher = rank.launcher->name;
    job.remarks.add(Severity::reason, Code{"rank"}, "local rank ", rank.local, " of ",
                    rank.size > 0 ? cat(rank.size) : "an unknown number", ", from ",
                    rank.launcher->rank_variable, " (", job.launcher, ")");
  }
  job.gpus = read_gpu_allowance(machine, environment, request, job.size, job.remarks);
  if (outer)
    keep_outer_share(job.gpus, *outer);
  if (rank && rank.launcher->kind == LauncherKind::slurm)
    read_slurm_step(job, machine);
  else if (rank)
    read_ancestry(job, machine, *rank.launcher);
  CpuSet all = job.cpus;
  for (const Task& task : job.tasks)
    all |= task.cpus.value_or(CpuSet{});
  const CpuSet allowed = within_cpuset(all);
  job.cpus = job.cpus.meets(allowed) ? job.cpus & allowed : allowed;
  for (Task& task : job.tasks)
    if (task.cpus)
      *task.cpus &= allowed;
  return job;
}

Job imagine_job(const Machine& machine, const Environment& environment, const Request& request,
                int ranks) {
  Job job;
  job.environment = environment;
  job.program.counts_devices = has_torch_rank(environment);
  job.rank = LocalRank{0};
  job.size = ranks;
  job.cpus = request.topology.empty() ? get_affinity() : machine.cpus();
  if (request.topology.empty())
    job.memory = read_memory(request, std::nullopt);
  job.gpus =
      read_gpu_allowance(machine, environment, request, ranks > 0 ? ranks : max_gpus, job.remarks);
  return job;
}

} // namespace gpubind
