#include "job/hosts.hpp"

#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

// Classifies one entry of a host list or host file. If the entry names this node by an alias, we
// mistake it for another node. The ranks that start here then choose their GPUs themselves, as
// ranks on other nodes do.
Hosts host_of(std::string_view entry) {
  if (entry.starts_with("rank ")) // a line of a rankfile, as in `rank 0=node1 slot=0`
    take_field(entry, '=');
  const std::string_view name = entry.substr(0, entry.find_first_of(": \t#"));
  if (name.find_first_of("[+*") != std::string_view::npos) // a range, or Open MPI's `+n1`
    return Hosts::any;
  const bool is_here = name == "localhost" || name.starts_with("127.") ||
                       equal_ignoring_case(name.substr(0, name.find('.')), host_name());
  return is_here ? Hosts::this_node : Hosts::other_nodes;
}

Hosts hosts_among(std::string_view text, char separator) {
  std::optional<Hosts> hosts;
  for (const std::string_view entry : split(text, separator))
    if (!trim(entry).empty() && !trim(entry).starts_with('#'))
      hosts = add_hosts(hosts, host_of(trim(entry)));
  return hosts.value_or(Hosts::any);
}

// Returns the number of nodes in the scheduler's allocation, or nothing if no variable gives it.
std::optional<int> allocated_nodes(const Environment& environment) {
  for (const char* name : {"SLURM_JOB_NUM_NODES", "PBS_NUM_NODES", "NHOSTS", "FLUX_JOB_NNODES"})
    if (const auto count = parse_number(environment.text(name)); count > 0)
      return count;
  // LSF lists each host followed by its number of slots, as in `node1 4 node2 4`.
  const size_t words = split(trim(environment.text("LSB_MCPU_HOSTS")), ' ').size();
  return words > 1 ? std::optional(static_cast<int>(words / 2)) : std::nullopt;
}

} // namespace

Hosts add_hosts(std::optional<Hosts> earlier, Hosts more) {
  return earlier.value_or(more) == more ? more : Hosts::any;
}

Hosts hosts_in_list(std::string_view list) {
  return hosts_among(list, ',');
}

// We read only a regular file. A pipe, as in `--hostfile <(...)`, can be read only once, so the
// launcher would find it empty after us.
Hosts hosts_in_file(const std::string& path) {
  return is_regular_file(path) ? hosts_among(read_attribute(path), '\n') : Hosts::any;
}

Hosts hosts_of_mpirun(std::optional<Hosts> named, const Environment& environment) {
  const std::optional<int> nodes = allocated_nodes(environment);
  if (nodes == 1)
    return Hosts::this_node;
  for (const char* name : {"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "PBS_NODEFILE",
                           "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"})
    if (!named && environment.has(name))
      named = hosts_in_file(std::string(environment.text(name)));
  return named.value_or(nodes ? Hosts::any : Hosts::this_node);
}

} // namespace gpubind
