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

// Version 4 hands its options to the ranks as variables.
bool version_4_chose_freely(const Environment& environment) {
  for (const char* name :
       {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_slot_list", "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_rmaps_base_cpus_per_rank"})
    if (environment.has(name))
      return false;
  return environment.has("OMPI_MCA_orte_bound_at_launch") &&
         !contains(to_lower(environment.text("OMPI_MCA_rmaps_base_mapping_policy")), "pe=");
}

// For a flag, or an MCA parameter with its value. A file of further options counts too.
bool may_choose_cpus(std::string_view option) {
  const std::string lowered = ":" + replace_all(to_lower(option), "=pe", ":pe");
  return contains(lowered, ":pe=") || contains(lowered, ",pe=") || contains(lowered, ":pe-list") ||
         std::ranges::any_of(
             split("bind-to,bind_to,bindto,binding_policy,cpu-,cpus-,cpu_,slot-list,slot_list,"
                   "rankfile,rank_file,-rf,-app,-tune",
                   ','),
             [&](std::string_view part) { return contains(option, part); });
}

// For a line of mca-params.conf, as in `hwloc_base_binding_policy = core`.
bool is_binding_parameter(std::string_view line) {
  return std::ranges::any_of(std::array{"hwloc_", "rmaps_", "bind", "map"},
                             [&](const char* start) { return line.starts_with(start); }) &&
         may_choose_cpus(line);
}

// Version 4 hands on nothing that it has read from there.
bool user_file_chooses_cpus(const Environment& environment) {
  const std::string path = cat(environment.text("HOME"), "/.openmpi/mca-params.conf");
  const std::string text = is_regular_file(path) ? read_attribute(path) : "";
  return std::ranges::any_of(split(text, '\n'),
                             [](auto line) { return is_binding_parameter(trim(line)); });
}

// Version 5 hands on what its mca-params.conf files say, but no flag. So only mpirun's own node
// can tell, from mpirun's command line.
bool version_5_chose_freely(const Environment& environment, pid_t daemon) {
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
  bool of_program = false;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view before = words[i - 1];
    const bool is_option = words[i].starts_with("-") || before.ends_with("mca") ||
                           before.ends_with("-by") || before.ends_with("_policy");
    of_program = words[i] != ":" && (of_program || base_name(words[i]) == program_of(environment));
    if (!of_program && is_option && may_choose_cpus(words[i]))
      return false;
  }
  return true;
}

// Whether the mask is the rank's own core, by its number, or else whole NUMA domains.
bool has_shape(const Job& job, const Machine& machine, const CpuSet& pool, bool by_core) {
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

// The masks that a list of places gives to the node's ranks, who take them in turn.
std::vector<CpuSet> deal_in_turn(const std::vector<CpuSet>& places, size_t ranks) {
  std::vector<CpuSet> masks;
  for (size_t rank = 0; rank < ranks && !places.empty(); ++rank)
    masks.push_back(places[rank % places.size()]);
  return masks;
}

// Version 4 goes round the NUMA nodes, unless it is told to map or rank in another way. It counts
// a node of high-bandwidth memory as one more, and version 5 fills each node before the next.
bool goes_round_domains(const Environment& environment, const Machine& machine) {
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
  const std::vector<CpuSet> by_core = deal_in_turn(cores, job.size);
  const std::vector<CpuSet> by_domain = deal_in_turn(domains, job.size);
  const auto rank = static_cast<size_t>(job.rank.value_or(LocalRank{}));
  const bool few = parse_number(job.environment.text("OMPI_COMM_WORLD_SIZE")) <= 2;
  if (rank >= by_core.size())
    return {};
  // If some rank could not tell the two ways apart by its own mask, none may rely on either.
  if (!few && by_core != by_domain && !std::ranges::equal(by_core, by_domain, std::not_equal_to()))
    return {};
  const bool has_core = by_core[rank] == job.cpus;
  const std::vector<CpuSet>& masks = has_core ? by_core : by_domain;
  const bool known =
      has_core || (masks[rank] == job.cpus && goes_round_domains(job.environment, machine));
  return known && std::ranges::all_of(masks, [&](const CpuSet& mask) { return mask.within(pool); })
             ? masks
             : std::vector<CpuSet>{};
}

bool has_open_mpi_default_binding(const Job& job, const Machine& machine, pid_t daemon,
                                  const CpuSet& pool) {
  const Environment& environment = job.environment;
  const bool version_5 = environment.has("PRTE_LAUNCHED");
  if (has_field("taskset,numactl,hwloc-bind,likwid-pin", program_of(environment)) ||
      !(version_5 ? version_5_chose_freely(environment, daemon)
                  : version_4_chose_freely(environment) && !user_file_chooses_cpus(environment)))
    return false;
  if (!job.cpus.within(pool) || !job.cpus.meets(machine.cpus()))
    return true; // it ignores a taskset around mpirun, which is the user's limit
  // One or two ranks get a core each. More get a domain each, or in version 5 a core as well.
  const bool few = parse_number(environment.text("OMPI_COMM_WORLD_SIZE")) <= 2;
  // Given no -n, version 4 chooses before it has counted the slots, and so as for few.
  const bool uncounted =
      environment.text("OMPI_UNIVERSE_SIZE") == environment.text("OMPI_COMM_WORLD_SIZE");
  return ((few || version_5 || uncounted) && has_shape(job, machine, pool, true)) ||
         (!few && has_shape(job, machine, pool, false));
}

} // namespace gpubind
