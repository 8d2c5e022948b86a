// The selftest's first check. It tests that CUDA works without gpubind, and it finds the GPUs and
// the CUDA runtime that the other checks use.

#include "os/files.hpp"
#include "tools/checks/checks.hpp"
#include "tools/checks/selftest_jobs.hpp"

namespace gpubind::checks {
namespace {

// Returns a shared libcudart that works here, or an empty string. Each candidate is tried in a
// probe, because a toolkit that is newer than the driver loads but does not work.
std::string find_cudart(const Node& node) {
  const Environment environment(environ);
  for (const std::string& folder :
       {std::string(), cat(environment.get("CUDA_HOME").value_or("/usr/local/cuda"), "/lib64/"),
        cat(environment.text("CONDA_PREFIX"), "/lib/")})
    for (const char* name : {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"})
      if (probe_without_gpubind(node, {cat("try-runtime:", folder, name)})[0] == "0")
        return folder + name;
  return "";
}

} // namespace

Outcomes check_driver(Node& node) {
  // A job's only rank shows which GPUs gpubind counts on.
  const Strings only_rank = probe_with_gpubind(
      node, rank_flags(0, 1),
      {"variable:GPUBIND_PLACED_GPUS", "has-libcuda", "variable:CUDA_VISIBLE_DEVICES"});
  const std::string& planned = only_rank[0];
  const bool has_libcuda = only_rank[1] == "yes";
  const bool uses_mig = contains(only_rank[2], "MIG-");

  // If the job has a GPU and NVIDIA's kernel module is loaded, CUDA must work. Otherwise it still
  // may, as on a Jetson, but it is no fault if it does not.
  const bool must_work =
      planned != probe::empty_answer && exists(node.root + "/proc/driver/nvidia");
  if (!must_work && (!has_libcuda || probe_without_gpubind(node, {"try-init"})[0] != "0"))
    return {skipped("this job has no NVIDIA GPU, so nothing was checked")};

  Strings found;
  try {
    found = probe_without_gpubind(node, {"init", "describe", "gpus"});
  } catch (const Error& error) {
    return {failed("CUDA fails without gpubind, ", error.what(), "; run `gpubind doctor`")};
  }
  const std::vector<CudaGpu> gpus = parse_cuda_gpus(found[2]);

  // CUDA shows a process only one of its MIG instances, so with MIG a missing GPU means nothing.
  for (const std::string_view gpu : split(planned, ','))
    if (const auto address = PciAddress::parse(gpu);
        address && !uses_mig && std::ranges::count(gpus, *address, &CudaGpu::address) == 0)
      return {failed("the kernel's driver lists GPU ", gpu, ", but CUDA does not, which shifts ",
                     "the indexes after it; run `gpubind doctor`")};
  node.gpus = gpus;
  node.cudart = find_cudart(node);
  return {passed(gpus.size(), " x ", found[1])};
}

} // namespace gpubind::checks
