// The checks that need no vendor library.

#include "inspect/doctor.hpp"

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

Check check_gpus(const Machine& machine, const Job& job) {
  if (job.gpus.vendor == nullptr)
    return {"gpus", Health::fail,
            "no GPU is on the PCI bus; if there should be, see lspci and dmesg"};
  for (const Remark& remark : job.remarks)
    if (remark.severity == Severity::degraded)
      return {"gpus", Health::warn, remark.text};
  if (machine.gpus.empty())
    return {"gpus", machine.unlocated_gpus > 0 ? Health::ok : Health::skip,
            cat(count_of(job.gpus.allowed.size(), "GPU"), " allowed, but none is on the PCI bus, ",
                "as under gVisor or WSL2")};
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
              "; update it, or write the node to the ", "device's numa_node file in sysfs")};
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
  return {"task-cgroups", Health::warn,
          cat("this task can open ", job.gpus.reachable.size(), " of its step's ", *in_step,
              " GPUs, which breaks CUDA IPC and NVLink between tasks; use --gpus-per-node with ",
              "--gpu-bind=none, and let gpubind deal them out")};
}

} // namespace

std::vector<Check> check_node(const Machine& machine, const Job& job, const std::string& root) {
  if (machine.gpus.empty())
    return {check_gpus(machine, job)};
  return {check_gpus(machine, job), check_device_nodes(machine, job, root),
          check_locality(machine, job), check_cpuset(job), check_ipc(job)};
}

} // namespace gpubind
