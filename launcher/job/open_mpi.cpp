// Open MPI binds each rank to a core or a NUMA domain by default, without regard to GPUs. gpubind
// may replace that binding, but must keep one that the user has asked for. This file tells the two
// apart, and works out which CPUs the default has given to the node's other ranks.

#include "job/adapter.hpp"

#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/steps.hpp"

#include <utility>

namespace gpubind {
namespace {

std::string_view program_of(const Environment& environment) {
  return base_name(environment.text("OMPI_COMMAND"));
}

// Returns whether Open MPI 4 has bound the rank with no binding option from the user. Version 4
// passes mpirun's options on to the ranks as OMPI_MCA_* variables, so we can look for them there.
bool version_4_uses_default(const Environment& environment) {
  for (const char* name :
       {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_slot_list", "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_rmaps_base_cpus_per_rank"})
    if (environment.has(name))
      return false;
  return environment.has("OMPI_MCA_orte_bound_at_launch") &&
         !contains(to_lower(environment.text("OMPI_MCA_rmaps_base_mapping_policy")), "pe=");
}

// Returns whether `option` may ask for particular CPUs. It is a flag of mpirun, or one of Open
// MPI's settings ("MCA parameters") with its value. A flag that names a file of further options,
// such as `--app` or `--tune`, also counts, because we do not read that file.
bool may_choose_cpus(std::string_view option) {
  const std::string lowered = ":" + replace_all(to_lower(option), "=pe", ":pe");
  return contains(lowered, ":pe=") || contains(lowered, ",pe=") || contains(lowered, ":pe-list") ||
         std::ranges::any_of(
             split("bind-to,bind_to,bindto,binding_policy,cpu-,cpus-,cpu_,slot-list,slot_list,"
                   "rankfile,rank_file,-rf,-app,-tune",
                   ','),
             [&](std::string_view part) { return contains(option, part); });
}

// Returns whether a line of mca-params.conf may ask for particular CPUs, as
// `hwloc_base_binding_policy = core` does.
bool is_binding_parameter(std::string_view line) {
  return std::ranges::any_of(std::array{"hwloc_", "rmaps_", "bind", "map"},
                             [&](const char* start) { return line.starts_with(start); }) &&
         may_choose_cpus(line);
}

// Returns whether the user's mca-params.conf may ask for particular CPUs. We must read the file
// ourselves, because version 4 does not pass its settings on to the ranks as variables.
bool user_file_chooses_cpus(const Environment& environment) {
  const std::string path = cat(environment.text("HOME"), "/.openmpi/mca-params.conf");
  const std::string text = is_regular_file(path) ? read_attribute(path) : "";
  return std::ranges::any_of(split(text, '\n'),
                             [](auto line) { return is_binding_parameter(trim(line)); });
}

// Returns whether the user has given Open MPI 5 no binding option. Version 5 passes the settings of
// its mca-params.conf files on to the ranks as variables, but not mpirun's flags. So we must read
// mpirun's command line. That is possible only on the node where mpirun runs, under the name
// prterun. On other nodes this returns false.
bool version_5_uses_default(const Environment& environment, pid_t daemon) {
  const std::vector<std::string> words = read_command(daemon);
  const auto variables = read_environment(daemon);
  if (words.empty() || base_name(words[0]) != "prterun" || !variables)
    return false;
  for (const std::string_view entry : variables->entries())
    if ((entry.starts_with("PRTE_MCA_") || entry.starts_with("OMPI_MCA_")) &&
        may_choose_cpus(entry))
      return false;
  for (const std::string_view entry : environment.entries())
    if ((entry.starts_with("PRTE_MCA_") || entry.starts_with("PMIX_MCA_")) &&
        is_binding_parameter(entry.substr(entry.find("MCA_") + 4)))
      return false;
  bool in_program_arguments = false;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view before = words[i - 1];
    const bool is_option = words[i].starts_with("-") || before.ends_with("mca") ||
                           before.ends_with("-by") || before.ends_with("_policy");
    in_program_arguments =
        words[i] != ":" && (in_program_arguments || base_name(words[i]) == program_of(environment));
    if (!in_program_arguments && is_option && may_choose_cpus(words[i]))
      return false;
  }
  return true;
}

// Returns whether the rank's mask is what one of Open MPI's two defaults would give. With
// `by_core`, rank N must have the N-th core of `pool`. Otherwise the rank must have whole NUMA
// domains, as far as they lie in `pool`.
bool has_default_mask(const Job& job, const Machine& machine, const CpuSet& pool, bool by_core) {
  const CpuSet& mask = job.cpus;
  const NodeSet nodes = machine.nodes_of(mask);
  int position = 0;
  CpuSet expected;
  for (const Core& core : machine.cores) {
    CpuSet threads;
    for (const int cpu : core.cpus)
      threads.add(cpu);
    if (threads.meets(pool) && (by_core ? LocalRank{position++} == job.rank : nodes.has(core.node)))
      expected |= threads & pool;
  }
  return expected == (mask & machine.cpus());
}

// Returns a mask for each of the node's ranks. Rank 0 gets the first of `places`, rank 1 the
// second, and so on, starting again at the first when they run out.
std::vector<CpuSet> assign_round_robin(const std::vector<CpuSet>& places, size_t ranks) {
  std::vector<CpuSet> masks;
  for (size_t rank = 0; rank < ranks && !places.empty(); ++rank)
    masks.push_back(places[rank % places.size()]);
  return masks;
}

// Returns whether Open MPI has assigned the NUMA domains to the ranks in turn. Version 4 does so
// unless the user has asked for another mapping or ranking. Version 5 does not: it fills each
// domain before it goes on to the next. We also answer false on a machine with unusual NUMA nodes,
// because version 4 counts a node of high-bandwidth memory as one more domain.
bool maps_domains_round_robin(const Environment& environment, const Machine& machine) {
  const auto maps_otherwise = [](std::string_view entry) {
    return entry.starts_with("OMPI_MCA_rmaps_") && !contains(entry, "oversubscribe") &&
           !contains(entry, "display");
  };
  return !environment.has("PRTE_LAUNCHED") &&
         std::ranges::none_of(environment.entries(), maps_otherwise) &&
         std::ranges::all_of(machine.nodes, [](const NumaNode& node) {
           return node.has_memory && node.hbm.empty() && node.other.empty();
         });
}

} // namespace

std::vector<CpuSet> open_mpi_masks(const Job& job, const Machine& machine, const CpuSet& pool,
                                   const CpuSet& cpuset) {
  std::vector<CpuSet> cores;
  std::vector<CpuSet> domains;
  int node = -1;
  for (const Core& core : cores_within(machine, cpuset)) {
    if (std::exchange(node, core.node) != core.node)
      domains.emplace_back();
    cores.emplace_back();
    for (const int cpu : core.cpus)
      cores.back().add(cpu);
    domains.back() |= cores.back();
  }
  const std::vector<CpuSet> by_core = assign_round_robin(cores, job.size);
  const std::vector<CpuSet> by_domain = assign_round_robin(domains, job.size);
  const auto rank = static_cast<size_t>(job.rank.value_or(LocalRank{}));
  const bool at_most_two = parse_number(job.environment.text("OMPI_COMM_WORLD_SIZE")) <= 2;
  if (rank >= by_core.size())
    return {};
  // A rank looks at its own mask to learn whether Open MPI has bound by core or by domain. If the
  // two layouts differ, but give some rank the same mask, that rank cannot tell which is in use.
  // All the ranks must reach the same answer, so in that case none of them may rely on either
  // layout.
  if (!at_most_two && by_core != by_domain &&
      !std::ranges::equal(by_core, by_domain, std::not_equal_to()))
    return {};
  const bool has_core = by_core[rank] == job.cpus;
  const std::vector<CpuSet>& masks = has_core ? by_core : by_domain;
  const bool known =
      has_core || (masks[rank] == job.cpus && maps_domains_round_robin(job.environment, machine));
  return known && std::ranges::all_of(masks, [&](const CpuSet& mask) { return mask.within(pool); })
             ? masks
             : std::vector<CpuSet>{};
}

bool has_open_mpi_default_binding(const Job& job, const Machine& machine, pid_t daemon,
                                  const CpuSet& pool) {
  const Environment& environment = job.environment;
  const bool version_5 = environment.has("PRTE_LAUNCHED");
  if (has_field("taskset,numactl,hwloc-bind,likwid-pin", program_of(environment)) ||
      !(version_5 ? version_5_uses_default(environment, daemon)
                  : version_4_uses_default(environment) && !user_file_chooses_cpus(environment)))
    return false;
  // Open MPI's default ignores a `taskset` around mpirun, so it may put a rank outside the daemon's
  // CPUs. Such a mask is not the user's choice: the user asked for the limit that `taskset` set.
  if (!job.cpus.within(pool) || !job.cpus.meets(machine.cpus()))
    return true;
  // By default, a job of one or two ranks gets a core for each rank. A larger job gets a NUMA
  // domain for each rank, though version 5 may bind it by core too.
  const bool at_most_two = parse_number(environment.text("OMPI_COMM_WORLD_SIZE")) <= 2;
  // If mpirun is given no -n, version 4 chooses its default before it has counted the slots, and so
  // binds by core as it does for two ranks. Such a job has as many ranks as there are slots.
  const bool may_lack_count =
      environment.text("OMPI_UNIVERSE_SIZE") == environment.text("OMPI_COMM_WORLD_SIZE");
  return ((at_most_two || version_5 || may_lack_count) &&
          has_default_mask(job, machine, pool, true)) ||
         (!at_most_two && has_default_mask(job, machine, pool, false));
}

} // namespace gpubind
