// The checks that need no vendor library.

#include "tools/checks/doctor.hpp"

#include "os/files.hpp"
#include "planner/plan.hpp"

#include <cerrno>

namespace gpubind {
namespace {

template <class Predicate>
std::string gpus_where(const Job& job, Predicate matches) {
  std::vector<GrantedGpu> found;
  for (const GrantedGpu& granted : job.gpus.allowed)
    if (granted.gpu != nullptr && matches(*granted.gpu))
      found.push_back(granted);
  return join(found, ", ", identify);
}

Check check_drivers(const Machine& machine) {
  const auto describe = [](const DriverlessCard& card) {
    return cat(card.address, " has ",
               card.driver.empty() ? "no driver" : cat("the driver ", card.driver));
  };
  return {"card-drivers", machine.gpus.empty() ? Health::fail : Health::warn,
          cat(join(machine.driverless, ", ", describe), ", so no job can compute there; ",
              "unless that is meant, load the vendor's driver")};
}

Check check_gpus(const Machine& machine, const Job& job) {
  if (job.gpus.vendor == nullptr && !machine.driverless.empty())
    return {"gpus", Health::fail, "no GPU has a compute driver; see card-drivers"};
  if (job.gpus.vendor == nullptr)
    return {"gpus", Health::fail,
            "no GPU is on the PCI bus; if there should be, see lspci and dmesg"};
  for (const Remark& remark : job.remarks)
    if (remark.severity == Severity::degraded)
      return {"gpus", Health::warn, remark.text};
  if (machine.gpus.empty())
    return {"gpus", machine.unlocated_gpus > 0 ? Health::ok : Health::skip,
            cat(count_of(job.gpus.allowed.size(), "GPU"), " allowed, but none is on the PCI bus, ",
                "as on a Jetson, or under gVisor or WSL2")};
  const std::string count =
      cat(job.gpus.allowed.size(), " of ", machine.gpus_of(job.gpus.vendor).size(), " ",
          job.gpus.vendor->name, " GPUs are allowed");
  if (job.gpus.allowed.empty())
    return {"gpus", Health::warn,
            cat(count, "; request one, or check ", job.gpus.vendor->variable)};
  return {"gpus", Health::ok, count};
}

Check check_device_nodes(const Machine& machine, const Job& job, const std::string& root) {
  std::vector<std::string> needed;
  const std::vector<const Gpu*> gpus = machine.gpus_of(job.gpus.vendor);
  if (std::ranges::all_of(gpus, [](const Gpu* gpu) { return gpu->device_node.empty(); }))
    return {"device-nodes", Health::skip, "no kernel driver lists these GPUs"};
  for (const std::string_view node : split(job.gpus.vendor->control_nodes, ','))
    needed.push_back(cat(root, node));
  // A node that a cgroup or a container withholds is no fault, unless all are withheld from a job
  // that was given a GPU.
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
    return {"device-nodes", Health::ok, "all can be read and written"};
  return {"device-nodes", Health::fail,
          cat(join(needed, ", "),
              " cannot be used; create missing nodes (nvidia-modprobe -u -c0), ",
              "and check their permissions and the job's device cgroup")};
}

Check check_locality(const Machine& machine, const Job& job) {
  const CpuSet all = machine.cpus();
  const std::string lost = gpus_where(job, [&](const Gpu& gpu) { return gpu.pci.near == all; });
  if (lost.empty() || machine.nodes.size() == 1)
    return {"numa-locality", Health::ok, "every GPU has a NUMA domain"};
  return {"numa-locality", Health::warn,
          cat("the firmware gives no NUMA node for ", lost,
              "; update it, write the node to the device's numa_node file in sysfs, or set ",
              "NCCL_TOPO_FILE to your cloud's topology file")};
}

Check check_cpuset(const Job& job) {
  const std::string far =
      gpus_where(job, [&](const Gpu& gpu) { return !gpu.pci.near.meets(job.cpus); });
  if (far.empty())
    return {"cpuset", Health::ok, "every GPU has an allowed core next to it"};
  return {"cpuset", Health::warn,
          cat("none of CPUs ", job.cpus, " is next to ", far, "; under Slurm, set Cores= in ",
              "gres.conf and submit with --gres-flags=enforce-binding")};
}

Check check_ipc(const Job& job) {
  const auto in_step = parse_number<size_t>(job.environment.text("SLURM_GPUS_ON_NODE"));
  if (job.launcher != "srun" || job.size < 2 || !in_step || job.gpus.reachable.size() >= *in_step)
    return {"task-cgroups", Health::ok, "no task is walled off from its neighbours' GPUs"};
  return {
      "task-cgroups", Health::warn,
      cat("this task can open ", job.gpus.reachable.size(), " of its step's ", *in_step,
          " GPUs, which breaks CUDA IPC and NVLink between tasks; use --gpus-per-node with ",
          "--gpu-bind=none, and let gpubind deal them out, or --gres-flags=allow-task-sharing")};
}

// On GH200 and GB200, a GPU's memory is a NUMA node with no CPUs, and the kernel caches files
// there.
std::optional<Check> check_page_cache(const Machine& machine, const std::string& root) {
  constexpr size_t least = 16; // MiB
  const std::string folder = root + "/sys/devices/system/node/";
  NodeSet others = NodeSet::parse(read_attribute(folder + "has_memory")).value_or(NodeSet{}) -
                   NodeSet::parse(read_attribute(folder + "has_cpu")).value_or(NodeSet{});
  for (const NumaNode& node : machine.nodes)
    for (const int fast : node.hbm)
      others -= NodeSet{fast};
  NodeSet filled;
  size_t total = 0;
  for (const int node : others) {
    const std::string text = read_attribute(cat(folder, "node", node, "/meminfo"));
    const size_t cached =
        leading_number(value_after(text, cat("Node ", node, " FilePages:"))).value_or(0) / 1024;
    total += cached >= least ? cached : 0;
    if (cached >= least)
      filled.add(node);
  }
  if (others.empty())
    return std::nullopt;
  if (filled.empty())
    return Check{"page-cache", Health::ok,
                 cat("none lies on NUMA node ", others, ", which has no CPUs")};
  return Check{"page-cache", Health::warn,
               cat(total, " MiB of page cache lie on NUMA node ", filled,
                   ", which has no CPUs and may be ",
                   "a GPU's memory; start jobs with `gpubind --memory host`")};
}

} // namespace

std::vector<Check> check_node(const Machine& machine, const Job& job, const std::string& root) {
  std::vector<Check> checks{check_gpus(machine, job)};
  if (!machine.driverless.empty())
    checks.push_back(check_drivers(machine));
  if (!machine.gpus.empty())
    checks.insert(checks.end(), {check_device_nodes(machine, job, root),
                                 check_locality(machine, job), check_cpuset(job), check_ipc(job)});
  if (const auto check = check_page_cache(machine, root))
    checks.push_back(*check);
  return checks;
}

} // namespace gpubind
