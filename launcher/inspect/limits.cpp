#include "inspect/limits.hpp"

#include "os/files.hpp"
#include "os/process.hpp"

namespace gpubind {
namespace {

// The directory of the process's cgroup, in the hierarchy of version 1 that has cpusets or in that
// of version 2.
std::string cgroup_directory(pid_t pid, bool version_1) {
  const std::string groups = read_attribute(process_path(pid, "cgroup"));
  std::string_view group;
  for (std::string_view line : split(groups, '\n')) {
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (version_1 ? has_field(controllers, "cpuset") : controllers.empty())
      group = line;
  }
  const std::string mounts = read_attribute("/proc/self/mountinfo", 16 * mebibyte);
  for (const std::string_view line : split(mounts, '\n')) {
    // `id parent device root directory ... - type source options`
    const std::vector<std::string_view> fields = split(line, ' ');
    const bool wanted = version_1
                            ? contains(line, " - cgroup ") && has_field(fields.back(), "cpuset")
                            : contains(line, " - cgroup2 ");
    if (wanted && group.starts_with(fields[3]))
      return cat(fields[4], "/", group.substr(fields[3].size()));
  }
  return "";
}

std::optional<CpuSet> read_cpuset(pid_t pid) {
  for (const bool version_1 : {true, false})
    // In version 2, only the groups that have the controller have the file.
    for (std::string directory = cgroup_directory(pid, version_1); directory.size() > 1;
         directory = directory_of(directory))
      for (const char* file : {"/cpuset.cpus.effective", "/cpuset.effective_cpus"})
        if (const std::string list = read_attribute(directory + file); !list.empty())
          return CpuSet::parse(list);
  return std::nullopt;
}

// Where a scheduler uses no cgroups, a job's mask is all that keeps it off the cores of others.
bool shares_node_under_scheduler(const Machine& machine, pid_t pid) {
  const Environment environment = read_environment(pid).value_or(Environment());
  if (environment.has("SLURM_JOB_ID"))
    return parse_number(environment.text("SLURM_CPUS_ON_NODE")) < machine.cpus().count();
  return environment.has("PBS_JOBID") || environment.has("LSB_JOBID") ||
         environment.has("FLUX_JOB_ID");
}

} // namespace

Limits read_limits(const Machine& machine, const Observed& process) {
  const CpuSet all = machine.cpus();
  CpuSet cpus = read_cpuset(process.pid).value_or(all);
  if (!process.pool.empty())
    cpus &= process.pool | process.planned_cpus;
  else if (all.within(cpus) && shares_node_under_scheduler(machine, process.pid))
    cpus = process.cpus();
  const auto isolated = CpuSet::parse(read_attribute("/sys/devices/system/cpu/isolated"));
  cpus -= isolated.value_or(CpuSet{}) - process.cpus() - process.planned_cpus;

  const std::string status = read_attribute(process_path(process.pid, "status"));
  const std::string_view nodes = value_after(status, "Mems_allowed_list:");
  return {cpus, nodes.empty() ? machine.nodes_of(all) : NodeSet::parse(nodes).value_or(NodeSet{})};
}

} // namespace gpubind
