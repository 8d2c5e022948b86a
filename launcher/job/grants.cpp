#include "job/visible.hpp"

#include "planner/lists.hpp"

namespace gpubind {
namespace {

struct Grant {
  std::string_view variable;
  std::string list;
};

// Grid Engine's variables end in whatever the site calls its GPUs.
constexpr std::string_view variables = "SGE_HGR_gpu,SGE_HGR_gpus,SGE_HGR_GPU,SGE_HGR_gpu_card,SGE_"
                                       "HGR_cuda,SGE_GPU,_CONDOR_AssignedGPUs";

Grant find_grant(const Environment& environment, const Vendor& vendor) {
  for (const std::string_view name : split(variables, ','))
    if (environment.has(name))
      return {name, cat(environment.text(name))};
  if (!vendor.cuda)
    return {};
  // LSF numbers a list for each task, and may leave the plain one out.
  if (environment.has("LSB_JOBID") && environment.has("CUDA_VISIBLE_DEVICES1")) {
    Grant grant{"CUDA_VISIBLE_DEVICES1", ""};
    for (std::string_view entry : environment.entries())
      if (number_after(take_field(entry, '='), vendor.variable))
        grant.list += cat(entry, ",");
    return grant;
  }
  // Under CDI it says `void`, whatever the container has. A path names a folder of mounts.
  const std::string_view list = environment.text("NVIDIA_VISIBLE_DEVICES");
  const std::string last = to_lower(list.substr(list.rfind('=') + 1));
  if (has_field("all,none,void", last) || list.starts_with('/'))
    return {};
  return {"NVIDIA_VISIBLE_DEVICES", cat(list)};
}

// As in `2`, `gpu2`, `CUDA2`, `nvidia.com/gpu=2` or the start of a UUID.
bool names_gpu(std::string_view name, const Gpu& gpu) {
  name = name.substr(name.rfind('=') + 1);
  const std::string lowered = to_lower(name);
  for (const std::string_view prefix : {"", "gpu", "cuda"})
    if (const auto index = number_after(lowered, prefix); index >= 0)
      return index == gpu.index;
  return names_by_uuid(name, gpu.uuid) || names_by_uuid(name, gpu.card_uuid);
}

} // namespace

void apply_granted_gpus(GpuAllowance& allowance, const Environment& environment, Remarks& remarks) {
  const GpuList gpus = allowance.devices();
  const Grant grant = find_grant(environment, *allowance.vendor);
  if (allowance.listed || grant.list.empty() || std::ranges::count(gpus, nullptr) > 0)
    return;
  if (grant.list.size() > max_list_size)
    fail(grant.variable, " is past the limit of ", max_list_size / 1024, " KiB; shorten it");
  const std::string commas = replace_all(grant.list, " ", ",");
  std::vector<std::string_view> names = split(commas, ',');
  std::erase(names, "");
  std::ranges::sort(names); // Grid Engine names a GPU once for each share of it
  names.erase(std::unique(names.begin(), names.end()), names.end());
  if (names.size() >= gpus.size()) // the rest are hidden already
    return;
  for (const std::string_view name : names)
    if (std::ranges::none_of(gpus, [&](const Gpu* gpu) { return names_gpu(name, *gpu); }))
      return remarks.add(Severity::note, Code{"grant-unknown"}, grant.variable, " has ",
                         quote(name), ", which is no GPU here, so it is ignored; set ",
                         allowance.vendor->variable);
  allowance.unenforced = true;
  allowance.grant = grant.variable;
  std::erase_if(allowance.allowed, [&](const GrantedGpu& granted) {
    return std::ranges::none_of(names, [&](auto name) { return names_gpu(name, *granted.gpu); });
  });
  remarks.add(Severity::reason, Code{"granted-gpus"}, grant.variable, " grants the job GPUs ",
              join(names, ","));
}

} // namespace gpubind
