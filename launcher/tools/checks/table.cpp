// The table of all the checks. docs/troubleshooting.md describes them for users.

#include "tools/checks/checks.hpp"

namespace gpubind::checks {
namespace {

bool has_pci_gpus(const Node& node) {
  return !node.machine->gpus.empty();
}

// CUDA cannot start in a job that has asked for no GPU, or whose GPUs are another vendor's. That is
// no fault of the node. If gpubind has found no GPU at all, CUDA is still tried, because its error
// often tells why.
bool expects_cuda(const Node& node) {
  const auto& gpus = node.job->gpus;
  if (gpus.vendor == nullptr)
    return true;
  const bool none_asked = gpus.allowed.empty() && (gpus.listed || gpus.reachable.empty());
  return gpus.vendor->cuda && !none_asked;
}

bool expects_no_cuda(const Node& node) {
  return !expects_cuda(node);
}

bool cuda_works(const Node& node) {
  return expects_cuda(node) && node.cuda_problem.empty();
}

Outcomes skip_cuda(const Node& /*node*/) {
  return {skipped("this job has no NVIDIA GPU")};
}

Check framework_row(const char* name) {
  return {.command = Command::selftest,
          .name = name,
          .run = [name](const Node& node) { return check_framework(node, name); },
          .gpus_needed = 1,
          .slow = true};
}

} // namespace

std::span<const Check> all_checks() {
  constexpr auto always = nullptr;
  // The columns are the subcommand, the name, the function, when the check applies, and how many
  // GPUs it needs.
  static const std::vector<Check> table{
      {Command::doctor, "gpus", check_allowed_gpus},
      {Command::doctor, "driver", check_kernel_module, expects_cuda},
      {Command::doctor, "versions", check_versions, expects_cuda},
      {Command::doctor, "cuda", check_cuda_starts, expects_cuda},
      {Command::doctor, "context", check_contexts, cuda_works},
      {Command::doctor, "compute-mode", check_compute_modes, cuda_works},
      {Command::doctor, "other-users", check_other_users, cuda_works},
      {Command::doctor, "peers", check_peers, cuda_works},
      {Command::doctor, "card-drivers", check_card_drivers},
      {Command::doctor, "device-nodes", check_device_nodes, has_pci_gpus},
      {Command::doctor, "numa-locality", check_numa_locality, has_pci_gpus},
      {Command::doctor, "cpuset", check_cpuset, has_pci_gpus},
      {Command::doctor, "task-cgroups", check_task_cgroups, has_pci_gpus},
      {Command::doctor, "page-cache", check_page_cache},
      {Command::doctor, "cuda", skip_cuda, expects_no_cuda},

      {Command::selftest, "driver", check_driver},
      {Command::selftest, "launch", check_launch, always, 1},
      {Command::selftest, "preload", check_preload, always, 1},
      {Command::selftest, "kernel", check_kernel, always, 1},
      {Command::selftest, "lookups", check_lookups, always, 1},
      {Command::selftest, "folding", check_folding, always, 1},
      {Command::selftest, "runtime-folding", check_runtime_folding, always, 1},
      {Command::selftest, "default-device", check_default_device, always, 2},
      {Command::selftest, "steering", check_steering, always, 2},
      {Command::selftest, "following", check_following, always, 1},
      {Command::selftest, "stray-contexts", check_stray_contexts, always, 1},
      {Command::selftest, "lazy-peers", check_lazy_peers, always, 2},
      {Command::selftest, "deferred-peers", check_deferred_peers, always, 2},
      {Command::selftest, "rendering", check_rendering, always, 1},
      framework_row("torch"),
      framework_row("jax"),
      framework_row("cupy"),
      framework_row("numba"),

      {Command::bandwidth, "host-copies", measure_host_copies},
      {Command::bandwidth, "peer-access", measure_peer_access},
  };
  return table;
}

} // namespace gpubind::checks
