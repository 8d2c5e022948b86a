// The checks of `gpubind doctor` that only read files, and so need no library of a GPU's vendor.

#include "os/files.hpp"
#include "planner/plan.hpp"
#include "tools/checks/checks.hpp"

#include <cerrno>

namespace gpubind::checks {
namespace {

// Lists the job's GPUs for which `matches` is true, for use in a message.
template <class Predicate>
std::string gpus_where(const Job& job, Predicate matches) {
  std::vector<GrantedGpu> found;
  for (const GrantedGpu& granted : job.gpus.allowed)
    if (granted.gpu != nullptr && matches(*granted.gpu))
      found.push_back(granted);
  return join(found, ", ", identify);
}

} // namespace

Outcomes check_allowed_gpus(const Node& node) {
  const Machine& machine = *node.machine;
  const Job& job = *node.job;
  if (job.gpus.vendor == nullptr && !machine.driverless.empty())
    return {failed("no GPU has a compute driver; see card-drivers")};
  if (job.gpus.vendor == nullptr)
    return {failed("no GPU is on the PCI bus; if there should be, see lspci and dmesg")};
  for (const Remark& remark : job.remarks)
    if (remark.severity == Severity::degraded)
      return {warned(remark.text)};
  if (machine.gpus.empty())
    return {{machine.unlocated_gpus > 0 ? Status::ok : Status::skip,
             cat(count_of(job.gpus.allowed.size(), "GPU"), " allowed, but none is on the PCI bus, ",
                 "as on a Jetson, or under gVisor or WSL2")}};
  const std::string count =
      cat(job.gpus.allowed.size(), " of ", machine.gpus_of(job.gpus.vendor).size(), " ",
          job.gpus.vendor->name, " GPUs are allowed");
  if (job.gpus.allowed.empty())
    return {warned(count, "; request one, or check ", job.gpus.vendor->variable)};
  return {passed(count)};
}

// Has no outcome if every card has a driver that can compute.
Outcomes check_card_drivers(const Node& node) {
  const Machine& machine = *node.machine;
  if (machine.driverless.empty())
    return {};
  const auto describe = [](const DriverlessCard& card) {
    return cat(card.address, " has ",
               card.driver.empty() ? "no driver" : cat("the driver ", card.driver));
  };
  return {{machine.gpus.empty() ? Status::fail : Status::warn,
           cat(join(machine.driverless, ", ", describe), ", so no job can compute there; ",
               "unless that is meant, load the vendor's driver")}};
}

Outcomes check_device_nodes(const Node& node) {
  const Job& job = *node.job;
  const std::vector<const Gpu*> gpus = node.machine->gpus_of(job.gpus.vendor);
  if (std::ranges::all_of(gpus, [](const Gpu* gpu) { return gpu->device_node.empty(); }))
    return {skipped("no kernel driver lists these GPUs")};
  Strings needed;
  for (const std::string_view path : split(job.gpus.vendor->control_nodes, ','))
    needed.push_back(cat(node.root, path));
  // A cgroup or a container withholds the device files of other jobs' GPUs on purpose. Such a file
  // is missing or gives EPERM, whereas wrong permissions give EACCES. A withheld file is a fault
  // only if the job has a visible list, and yet cannot open any GPU.
  for (const Gpu* gpu : gpus) {
    const bool withheld = access(gpu->device_node.c_str(), R_OK | W_OK) != 0 && errno != EACCES;
    if (!gpu->device_node.empty() &&
        (gpu->usable || !withheld ||
         (job.gpus.reachable.empty() && job.environment.has(gpu->vendor->variable))))
      needed.push_back(gpu->device_node);
  }
  std::erase_if(needed,
                [](const std::string& path) { return access(path.c_str(), R_OK | W_OK) == 0; });
  if (needed.empty())
    return {passed("all can be read and written")};
  return {failed(join(needed, ", "),
                 " cannot be used; create missing nodes (nvidia-modprobe -u -c0), ",
                 "and check their permissions and the job's device cgroup")};
}

// If the firmware names no NUMA node for a GPU, that GPU appears to be near all the CPUs.
Outcomes check_numa_locality(const Node& node) {
  const CpuSet all = node.machine->cpus();
  const std::string unplaced =
      gpus_where(*node.job, [&](const Gpu& gpu) { return gpu.pci.near == all; });
  if (unplaced.empty() || node.machine->nodes.size() == 1)
    return {passed("every GPU has a NUMA domain")};
  return {warned("the firmware gives no NUMA node for ", unplaced,
                 "; update it, write the node to the device's numa_node file in sysfs, or set ",
                 "NCCL_TOPO_FILE to your cloud's topology file")};
}

Outcomes check_cpuset(const Node& node) {
  const Job& job = *node.job;
  const std::string far =
      gpus_where(job, [&](const Gpu& gpu) { return !gpu.pci.near.meets(job.cpus); });
  if (far.empty())
    return {passed("every GPU has an allowed core next to it")};
  return {warned("none of CPUs ", job.cpus, " is next to ", far, "; under Slurm, set Cores= in ",
                 "gres.conf and submit with --gres-flags=enforce-binding")};
}

// Slurm can give each task a device cgroup that holds only that task's GPUs. We see that when this
// task can open fewer GPUs than its step has on the node.
Outcomes check_task_cgroups(const Node& node) {
  const Job& job = *node.job;
  const auto in_step = parse_number<size_t>(job.environment.text("SLURM_GPUS_ON_NODE"));
  if (job.launcher != "srun" || job.size < 2 || !in_step || job.gpus.reachable.size() >= *in_step)
    return {passed("no task is walled off from its neighbours' GPUs")};
  return {
      warned("this task can open ", job.gpus.reachable.size(), " of its step's ", *in_step,
             " GPUs, which breaks CUDA IPC and NVLink between tasks; use --gpus-per-node with ",
             "--gpu-bind=none, and let gpubind deal them out, or --gres-flags=allow-task-sharing")};
}

// On GH200 and GB200, a GPU's memory is a NUMA node with no CPUs. The kernel may fill that node
// with cached files, which leaves less memory for the GPU. The check has no outcome on a machine
// that has no such node. The high-bandwidth memory of a CPU is a node with no CPUs too, but it does
// not count.
Outcomes check_page_cache(const Node& node) {
  constexpr size_t worth_a_warning = 16; // in MiB
  const std::string folder = node.root + "/sys/devices/system/node/";
  NodeSet cpuless = NodeSet::parse(read_attribute(folder + "has_memory")).value_or(NodeSet{}) -
                    NodeSet::parse(read_attribute(folder + "has_cpu")).value_or(NodeSet{});
  for (const NumaNode& numa_node : node.machine->nodes)
    for (const int hbm : numa_node.hbm)
      cpuless -= NodeSet{hbm};
  if (cpuless.empty())
    return {};
  NodeSet filled;
  size_t total = 0;
  for (const int number : cpuless) {
    const std::string text = read_attribute(cat(folder, "node", number, "/meminfo"));
    const size_t cached =
        leading_number(value_after(text, cat("Node ", number, " FilePages:"))).value_or(0) / 1024;
    if (cached >= worth_a_warning) {
      total += cached;
      filled.add(number);
    }
  }
  if (filled.empty())
    return {passed("none lies on NUMA node ", cpuless, ", which has no CPUs")};
  return {warned(total, " MiB of page cache lie on NUMA node ", filled,
                 ", which has no CPUs and may be a GPU's memory; start jobs with ",
                 "`gpubind --memory host`")};
}

} // namespace gpubind::checks
