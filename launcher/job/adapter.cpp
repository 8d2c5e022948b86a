#include "job/adapter.hpp"

namespace gpubind {

std::vector<std::string_view> list_variables(const Vendor& vendor) {
  std::vector<std::string_view> names = split(vendor.stacked_variables, ',');
  names.push_back(vendor.variable);
  if (!vendor.preferred_variable.empty())
    names.push_back(vendor.preferred_variable);
  return names;
}

void keep_cpus(Job& job, std::string_view why) {
  job.own_task().pinned = true;
  job.remarks.add(Severity::reason, Code{"cpus-kept"}, "this rank keeps its CPUs: ", why);
}

void note_default_binding(Job& job, const CpuSet& pool, const std::vector<CpuSet>& masks) {
  for (size_t rank = 0; Task & task : job.list_tasks())
    task.cpus = masks.empty() ? std::nullopt : std::optional(masks[rank++]);
  job.own_task().cpus = job.cpus;
  job.daemon_cpus = pool;
  job.remarks.add(
      Severity::reason, Code{"cpus-divided-anew"}, job.launcher,
      " bound the ranks without regard to GPUs, so they may get other CPUs of its daemon");
}

void keep_gpus(Job& job, const GpuList& all) {
  job.forget_other_gpus();
  const GpuList own = job.gpus.devices();
  // If `all` is just large enough to give every task as many GPUs as this one has, we conclude that
  // the tasks hold those GPUs between them, and that no two tasks share one.
  const auto is_listed_once = [&](const Gpu* gpu) { return std::ranges::count(all, gpu) == 1; };
  if (own.size() * job.size == all.size() && std::ranges::all_of(own, is_listed_once) &&
      std::ranges::count(all, nullptr) == 0)
    job.dealt_gpus = all;
  // If there are too few GPUs for every rank to have as many as this one, some ranks share a GPU.
  // They cannot tell with whom, so they would all move to the same CPUs next to that GPU. It is
  // better that they stay on the separate CPUs that the launcher gave them.
  if (job.has_separate_masks() &&
      own.size() * job.size > (all.empty() ? job.gpus.reachable.size() : all.size()))
    keep_cpus(job, "other ranks may have the same GPUs");
  job.remarks.add(Severity::reason, Code{"own-gpus"}, "this rank was started with GPUs of its own");
}

} // namespace gpubind
