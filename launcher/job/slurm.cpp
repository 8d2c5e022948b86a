#include "job/slurm.hpp"

#include <set>
#include <utility>

namespace gpubind {
namespace {

std::optional<CpuSet> parse_hex_mask(std::string_view text) {
  if (to_lower(text.substr(0, 2)) == "0x")
    text.remove_prefix(2);
  CpuSet cpus;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto digit = parse_number<unsigned>(text.substr(text.size() - 1 - i, 1), 16);
    if (!digit)
      return std::nullopt;
    for (int bit = 0; bit < 4; ++bit)
      if ((*digit >> bit & 1) != 0)
        cpus.add(static_cast<int>(i) * 4 + bit);
  }
  return cpus;
}

std::set<size_t> parse_indexes(std::string_view list) {
  std::set<size_t> indexes;
  for (const std::string_view item : split(list, ',')) {
    const auto index = parse_number<size_t>(trim(item));
    if (!index)
      return {};
    indexes.insert(*index);
  }
  return indexes;
}

// Returns how Slurm assigns the step's GPUs to its tasks, such as `closest` or `per_task:1`.
// Returns an empty string if the step has no such binding.
std::string gpu_binding(const Environment& environment) {
  const auto normalise = [](std::string_view text) {
    return replace_all(to_lower(text), "verbose,", "");
  };
  // These variables may bind several resources, as in `gres/gpu:verbose,closest+gres/nic:closest`.
  for (const char* name : {"SLURMD_TRES_BIND", "SLURM_TRES_BIND"})
    for (std::string_view part : split(environment.text(name), '+'))
      if (has_field("gpu,gres/gpu", take_field(part, ':')))
        return normalise(part);
  if (environment.has("SLURM_GPU_BIND"))
    return normalise(environment.text("SLURM_GPU_BIND"));
  return environment.has("SLURM_GPUS_PER_TASK") ||
                 contains(environment.text("SLURM_TRES_PER_TASK"), "gpu")
             ? "per_task:"
             : "";
}

// Returns whether this GPU binding is known to give different tasks different GPUs.
bool gives_distinct_gpus(std::string_view binding, int tasks) {
  const std::string_view kind = take_field(binding, ':');
  if (!has_field("map,mask,map_gpu,mask_gpu", kind))
    return kind == "per_task" || (kind == "single" && binding == "1");
  const auto entries = split(binding, ',');
  return !contains(binding, "*") && std::cmp_equal(entries.size(), tasks) &&
         std::set(entries.begin(), entries.end()).size() == entries.size();
}

// Under `--gpu-bind=closest`, Slurm gives each task the GPUs that gres.conf ties to the task's
// CPUs. This returns the CPUs on which a task would get the same visible list as ours. `mask` holds
// our own CPUs.
//
// gres.conf usually ties a GPU to its whole socket. We can see that it does if our GPUs lie in
// several NUMA domains, or if they are not next to `mask`, and we then return the CPUs of whole
// sockets. Otherwise we return only the CPUs next to the GPUs.
CpuSet cpus_closest_to_list(const Job& job, const Machine& machine, const CpuSet& mask) {
  CpuSet near;
  for (const GrantedGpu& granted : job.gpus.allowed)
    if (granted.gpu != nullptr)
      near |= granted.gpu->pci.near;
  if (near.meets(mask) && machine.nodes_of(near).count() == 1)
    return near;
  std::set<int> packages;
  for (const Core& core : machine.cores)
    if (near.has(core.cpus[0]))
      packages.insert(core.package);
  for (const Core& core : machine.cores)
    for (const int cpu : core.cpus)
      if (packages.contains(core.package))
        near.add(cpu);
  return near;
}

// Returns the tasks that `--gpu-bind=closest` has given the same visible list as this task, `me`.
// If we know the tasks' CPU masks, those show which tasks they are. Otherwise we assume that blocks
// of consecutive ranks share a list.
std::vector<LocalRank> closest_peers(const Job& job, LocalRank me, const Machine& machine,
                                     const std::optional<TaskMasks>& tasks, size_t step_gpus) {
  const CpuSet closest_cpus = tasks ? cpus_closest_to_list(job, machine, tasks->of(me)) : CpuSet{};
  const bool by_masks = tasks && tasks->of(me).within(closest_cpus);
  const int block = std::max(1, static_cast<int>(job.size * job.gpus.allowed.size() / step_gpus));
  std::vector<LocalRank> peers;
  for (int task = 0; task < job.size; ++task)
    if (by_masks ? tasks->of(LocalRank{task}).within(closest_cpus)
                 : task / block == static_cast<int>(me) / block)
      peers.push_back(LocalRank{task});
  return peers;
}

// Records which GPUs the node's tasks have. Returns whether the tasks know enough about each
// other's GPUs to divide their CPUs anew. Each task plans alone, so without that knowledge two of
// them could take the same CPUs.
bool read_task_gpus(Job& job, LocalRank me, const Machine& machine,
                    const std::optional<TaskMasks>& tasks) {
  const Environment& environment = job.environment;
  const std::vector<const Gpu*> physical = machine.gpus_of(job.gpus.vendor);
  const size_t list_size = job.gpus.allowed.size();
  const std::string binding = gpu_binding(environment);
  const bool has_gpu_binding = !binding.empty() && binding != "none";
  const size_t step_gpus =
      parse_number<size_t>(environment.text("SLURM_GPUS_ON_NODE"))
          .value_or(std::max(parse_indexes(environment.text("SLURM_STEP_GPUS")).size(),
                             has_gpu_binding ? physical.size() : 0));
  // There is nothing to record unless this task sees only a part of the step's GPUs.
  if (job.size < 2 || list_size == 0 || list_size >= step_gpus)
    return true;
  // If Slurm has not bound the GPUs, the user has set this list. If it has several GPUs and is not
  // an even share of the step's, we assume that it is one list for the whole job.
  if (!has_gpu_binding && list_size > 1 && list_size * job.size != step_gpus)
    return true;
  if (binding == "closest") {
    const std::vector<LocalRank> peers = closest_peers(job, me, machine, tasks, step_gpus);
    job.forget_other_gpus();
    for (const LocalRank peer : peers)
      job.tasks[static_cast<size_t>(peer)].gpus = job.gpus.devices();
    job.remarks.add(Severity::reason, Code{"team-gpus"}, "Slurm gave these GPUs to tasks ",
                    join(peers, ","));
    return true;
  }
  job.forget_other_gpus();
  job.remarks.add(Severity::reason, Code{"own-gpus"}, "Slurm gave this task its own GPUs");
  if (!gives_distinct_gpus(binding, job.size) || list_size * job.size != physical.size())
    return false;
  // The step holds every GPU of the node, so each task knows which ones the others hold.
  job.dealt_gpus = physical;
  return true;
}

} // namespace

bool binds_memory(const Environment& environment) {
  return environment.has("SLURM_MEM_BIND_TYPE") &&
         environment.text("SLURM_MEM_BIND_TYPE") != "none";
}

std::optional<TaskMasks> read_task_masks(const Environment& environment, const Machine& machine) {
  const std::string_view type = environment.text("SLURM_CPU_BIND_TYPE");
  const std::string_view list = environment.text("SLURM_CPU_BIND_LIST");
  if (list.empty() || contains(type, "ldom") || std::ranges::count(list, ',') >= max_ranks)
    return std::nullopt;
  const bool map = contains(type, "map_cpu");
  // Only the spelling shows whether the user chose these masks. Slurm writes its own with `0x` and
  // a hexadecimal digit for every four CPUs of the node. It strips the `0x` from masks that the
  // user gave, except when cores are set aside with --core-spec. In that case we cannot tell, and
  // assume that the user chose them.
  const bool has_core_spec =
      environment.has("SLURM_CORE_SPEC") || environment.has("SLURM_THREAD_SPEC");
  const size_t width = std::min(list.find(','), list.size());
  TaskMasks tasks{{}, !map && !has_core_spec && 4 * width >= 8 + machine.cores.size()};
  for (const std::string_view entry : split(list, ',')) {
    tasks.automatic = tasks.automatic && entry.starts_with("0x") && entry.size() == width;
    const auto mask = map ? CpuSet::parse(entry) : parse_hex_mask(entry);
    if (!mask || mask->empty())
      return std::nullopt;
    tasks.masks.push_back(*mask);
  }
  return tasks;
}

void read_slurm_step(Job& job, const Machine& machine) {
  const LocalRank me = job.rank.value_or(LocalRank{});
  const std::optional<TaskMasks> tasks = read_task_masks(job.environment, machine);
  const bool can_redivide = read_task_gpus(job, me, machine, tasks);
  if (!tasks) {
    const std::string_view type = job.environment.text("SLURM_CPU_BIND_TYPE");
    if (contains(type, "ldom") || contains(type, "rank"))
      job.own_task().pinned = true;
    return;
  }
  if (std::ranges::all_of(tasks->masks, [&](const CpuSet& m) { return m == tasks->masks[0]; }) &&
      can_redivide) {
    job.cpus_granted = true;
    return;
  }
  // Every task reads the same variables, so all of them reach the same answer about each task's
  // mask, and about whether the user chose it.
  const bool chosen = !tasks->automatic || binds_memory(job.environment);
  const bool moved = tasks->of(me) != job.cpus; // a wrapper has changed the mask that Slurm set
  for (int rank = 0; Task & task : job.list_tasks()) {
    task.cpus = tasks->of(LocalRank{rank++});
    task.pinned = chosen;
  }
  if (chosen || moved || !can_redivide) {
    job.own_task().pinned = true;
    job.remarks.add(Severity::reason, Code{"cpus-kept"}, "this task keeps its CPUs: ",
                    can_redivide ? "they, or its memory, were chosen explicitly"
                                 : "the GPUs of the other tasks are not known");
    return;
  }
  job.cpus_granted = true;
  job.remarks.add(
      Severity::reason, Code{"cpus-divided-anew"},
      "Slurm bound the tasks without regard to GPUs, so they may get each other's CPUs");
}

void apply_slurm_cgroup(std::vector<const Gpu*>& reachable, const Environment& environment,
                        const Vendor& vendor) {
  const bool in_step = environment.has("SLURM_STEP_GPUS");
  const auto given =
      parse_indexes(environment.text(in_step ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS"));
  const auto visible = parse_indexes(environment.text(vendor.variable));
  if (given.empty() || visible.empty() || *given.rbegin() >= reachable.size() ||
      *visible.rbegin() >= given.size() || std::ranges::includes(given, visible) ||
      std::ranges::any_of(reachable, [](const Gpu* gpu) { return !gpu->device_node.empty(); }))
    return;
  std::vector<const Gpu*> kept;
  kept.reserve(given.size());
  for (const size_t index : given)
    kept.push_back(reachable[index]);
  reachable = std::move(kept);
}

} // namespace gpubind
