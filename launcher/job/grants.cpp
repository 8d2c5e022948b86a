// Reads a "grant": the job's GPUs as Grid Engine, HTCondor, LSF or a container runtime names them
// in a variable of its own, without hiding the other GPUs. visible.hpp declares these functions.

#include "job/visible.hpp"

#include "planner/lists.hpp"

#include <set>

namespace gpubind {
namespace {

struct Grant {
  std::string_view variable;
  std::string list;

  // Returns the entries of the list without repeats. Grid Engine repeats a GPU's name if the job
  // has several shares of that GPU.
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

// The variables in which Grid Engine and HTCondor name the GPUs. Grid Engine appends the site's own
// name for the GPU resource to `SGE_HGR_`, so we try the usual names.
constexpr std::string_view variables = "SGE_HGR_gpu,SGE_HGR_gpus,SGE_HGR_GPU,SGE_HGR_gpu_card,SGE_"
                                       "HGR_cuda,SGE_GPU,_CONDOR_AssignedGPUs";

Grant find_grant(const Environment& environment, const Vendor& vendor) {
  for (const std::string_view name : split(variables, ','))
    if (environment.has(name))
      return {name, cat(environment.text(name))};
  if (!vendor.cuda)
    return {};
  // LSF sets one list for each task, as CUDA_VISIBLE_DEVICES1, CUDA_VISIBLE_DEVICES2 and so on. It
  // does not always set CUDA_VISIBLE_DEVICES itself. The job's GPUs are those of all the lists.
  if (environment.has("LSB_JOBID") && environment.has("CUDA_VISIBLE_DEVICES1")) {
    Grant grant{"CUDA_VISIBLE_DEVICES1", ""};
    for (std::string_view entry : environment.entries())
      if (number_after(take_field(entry, '='), vendor.variable))
        grant.list += cat(entry, ",");
    return grant;
  }
  // Some values of NVIDIA_VISIBLE_DEVICES name no particular GPUs. Under the Container Device
  // Interface (CDI) the value is `void`, whichever GPUs the container has. A value that is a path
  // names a folder of mounts.
  const std::string_view list = environment.text(container_variable);
  const std::string last = to_lower(list.substr(list.rfind('=') + 1));
  if (has_field("all,none,void", last) || list.starts_with('/'))
    return {};
  return {container_variable, cat(list)};
}

// Returns the GPU's number as nvidia-smi shows it. Unlike `Gpu::index`, that number counts cards,
// so all the MIG instances of a card have the same number.
int number_of(const Gpu& gpu, const GpuList& all) {
  return gpu.index - static_cast<int>(std::ranges::count_if(all, [&](const Gpu* other) {
           return other->mig && other->partition > 0 && other->index <= gpu.index;
         }));
}

// Returns the number in a name such as `2`, `gpu2` or `CUDA2`.
std::optional<int> number_in(std::string_view name) {
  for (const std::string_view prefix : {"", "gpu", "cuda"})
    if (const auto number = number_after(to_lower(name), prefix); number >= 0)
      return number;
  return std::nullopt;
}

// Returns whether `name`, an entry of a grant, means `gpu`. The entry is a number, the start of a
// UUID, or a pair such as `0:1` for the second MIG instance of card 0. It may have the prefix
// `nvidia.com/gpu=`. `first` is the number that the grant gives to the first GPU, 0 or 1.
bool names_gpu(std::string_view name, const Gpu& gpu, const GpuList& all, int first) {
  name = name.substr(name.rfind('=') + 1);
  std::string_view instance = name;
  if (const auto number = number_in(take_field(instance, ':')))
    return *number - first == number_of(gpu, all) &&
           (instance.empty() || parse_number(instance) == gpu.partition);
  return names_by_uuid(name, gpu.uuid) || names_by_uuid(name, gpu.card_uuid);
}

// Returns the number that the grant gives to the node's first GPU. Each Grid Engine site makes up
// the ids of its GPUs itself. They may count from 0, as in `gpu0 gpu1`, or from 1, as in a
// published example that has `GPU1 GPU2`. We can be sure that they count from 1 only if an id is
// one past the last GPU, such as `GPU4` on a node with four. Otherwise we count from 0.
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
  // If the grant names as many GPUs as the process can see, the others are hidden already.
  if (names.empty() || names.size() >= allowance.allowed.size())
    return;
  // If a scheduler's grant cannot be applied, the job must stop, or it might run on another job's
  // GPUs. NVIDIA_VISIBLE_DEVICES may just be left over from the container's image, so for that
  // variable we only add a note and go on.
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
