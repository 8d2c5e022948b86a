#include "job/visible.hpp"

#include "planner/lists.hpp"

#include <set>

namespace gpubind {
namespace {

struct Grant {
  std::string_view variable;
  std::string list;

  // Each GPU once: Grid Engine names one for each share of it.
  [[nodiscard]] std::vector<std::string> names() const {
    if (list.size() > max_list_size)
      fail(variable, " is past the limit of ", max_list_size / 1024, " KiB; shorten it");
    const std::string commas = replace_all(list, " ", ",");
    std::set<std::string, std::less<>> found;
    for (const std::string_view name : split(commas, ','))
      if (!trim(name).empty())
        found.emplace(trim(name));
    return {found.begin(), found.end()};
  }
};

constexpr std::string_view container_variable = "NVIDIA_VISIBLE_DEVICES";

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
  const std::string_view list = environment.text(container_variable);
  const std::string last = to_lower(list.substr(list.rfind('=') + 1));
  if (has_field("all,none,void", last) || list.starts_with('/'))
    return {};
  return {container_variable, cat(list)};
}

// The GPU's number as nvidia-smi shows it, where all the MIG instances of a card have the same.
int number_of(const Gpu& gpu, const GpuList& all) {
  return gpu.index - static_cast<int>(std::ranges::count_if(all, [&](const Gpu* other) {
           return other->mig && other->partition > 0 && other->index <= gpu.index;
         }));
}

// The number in `2`, `gpu2` or `CUDA2`.
std::optional<int> number_in(std::string_view name) {
  for (const std::string_view prefix : {"", "gpu", "cuda"})
    if (const auto number = number_after(to_lower(name), prefix); number >= 0)
      return number;
  return std::nullopt;
}

// `name` is a number, the start of a UUID, or `0:1` for the second MIG instance of card 0. It may
// follow `nvidia.com/gpu=`. `first` is the number of the first GPU.
bool names_gpu(std::string_view name, const Gpu& gpu, const GpuList& all, int first) {
  name = name.substr(name.rfind('=') + 1);
  std::string_view instance = name;
  if (const auto number = number_in(take_field(instance, ':')))
    return *number - first == number_of(gpu, all) &&
           (instance.empty() || parse_number(instance) == gpu.partition);
  return names_by_uuid(name, gpu.uuid) || names_by_uuid(name, gpu.card_uuid);
}

// Each site makes up the ids of Grid Engine's GPUs itself. They may count from 0, as in `gpu0
// gpu1`, or from 1, as in a published example that has `GPU1 GPU2`. This returns the number of the
// first GPU. It is surely 1 only if an id lies one past the last GPU.
int first_number(std::string_view variable, const std::vector<std::string>& names,
                 const GpuList& all, Remarks& remarks) {
  const auto has_number = [&](int number) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return number_after(to_lower(name), "gpu") == number;
    });
  };
  if (!variable.starts_with("SGE_") || has_number(0))
    return 0;
  if (has_number(number_of(*all.back(), all) + 1))
    return 1;
  if (number_after(names[0], "GPU"))
    remarks.add(Severity::degraded, Code{"grant-doubtful"}, variable, " has ", quote(names[0]),
                ", which is taken to count from 0, though some sites count from 1; if yours does, ",
                "set ", all[0]->vendor->variable, " from it");
  return 0;
}

} // namespace

bool has_unenforced_grant(const Environment& environment) {
  return environment.has("PBS_GPUFILE") ||
         !find_grant(environment, *find_vendor("nvidia")).list.empty();
}

bool grant_leaves_some_out(const Environment& environment, const Vendor& vendor,
                           const GpuList& all) {
  const auto named = static_cast<ptrdiff_t>(find_grant(environment, vendor).names().size());
  return named > 0 && named < std::ranges::count(all, true, &Gpu::usable);
}

void apply_granted_gpus(GpuAllowance& allowance, const GpuList& all, const Environment& environment,
                        Remarks& remarks) {
  if (allowance.listed || all.empty())
    return;
  const Grant grant = find_grant(environment, *allowance.vendor);
  const std::vector<std::string> names = grant.names();
  // With as many names as GPUs, the rest are hidden already.
  if (names.empty() || names.size() >= allowance.allowed.size())
    return;
  // A container's variable may be left over from its image, so that one is only passed over.
  const auto give_up = [&](const auto&... cause) {
    const std::string text = cat(grant.variable, cause...);
    const std::string cure = cat("; set ", allowance.vendor->variable, " to the job's GPUs");
    if (grant.variable != container_variable)
      fail(text, cure, ", or give --mode safe");
    remarks.add(Severity::note, Code{"grant-unknown"}, text, ", so it is ignored", cure);
  };
  const GpuList gpus = allowance.devices();
  if (std::ranges::count(gpus, nullptr) > 0)
    return give_up(" names GPUs whose numbers in the runtime's order cannot be told");
  const int first = first_number(grant.variable, names, all, remarks);
  for (const std::string& name : names)
    if (std::ranges::none_of(gpus,
                             [&](const Gpu* gpu) { return names_gpu(name, *gpu, all, first); }))
      return give_up(" has ", quote(name), ", which is no GPU here");
  allowance.unenforced = true;
  allowance.grant = grant.variable;
  std::erase_if(allowance.allowed, [&](const GrantedGpu& granted) {
    return std::ranges::none_of(
        names, [&](const std::string& name) { return names_gpu(name, *granted.gpu, all, first); });
  });
  remarks.add(Severity::reason, Code{"granted-gpus"}, grant.variable, " grants the job GPUs ",
              join(names, ","));
}

} // namespace gpubind
