#include "job/visible.hpp"

#include "job/slurm.hpp"
#include "planner/lists.hpp"

#include <set>
#include <tuple>
#include <utility>

namespace gpubind {
namespace {

// Returns the name of the variable from which the vendor's runtime reads its visible list.
std::string_view list_variable(const Vendor& vendor, const Environment& environment) {
  const bool preferred =
      !vendor.preferred_variable.empty() && environment.get(vendor.preferred_variable);
  return preferred ? vendor.preferred_variable : vendor.variable;
}

// Returns the visible list. Returns nothing if the variable is not set, or has a value that hides
// no device, as an empty value does for Intel's runtime.
std::optional<std::string_view> read_list(const Vendor& vendor, const Environment& environment) {
  const auto list = environment.get(list_variable(vendor, environment));
  return vendor.is_mask && (list == "" || list == "default") ? std::nullopt : list;
}

// Guesses the vendor on a machine where sysfs shows no GPU. A sandbox such as gVisor may hide the
// PCI devices of GPUs that work all the same. The best evidence is then a visible list that starts
// with an index, or with a UUID such as `GPU-...`.
const Vendor* unlocated_vendor(const Machine& machine, const Environment& environment,
                               const Policy& policy) {
  for (const Vendor& vendor : vendors()) {
    const std::string_view list = trim(environment.text(list_variable(vendor, environment)));
    const bool names_some = !list.empty() && (is_digit(list[0]) || list.find('-') == 3);
    if ((policy.vendor == nullptr || policy.vendor == &vendor) &&
        (names_some || (vendor.cuda && machine.unlocated_gpus > 0)))
      return &vendor;
  }
  return nullptr;
}

const Vendor* choose_vendor(const Machine& machine, const Environment& environment,
                            const Policy& policy) {
  if (machine.gpus.empty())
    if (const Vendor* vendor = unlocated_vendor(machine, environment, policy))
      return vendor;
  if (policy.vendor != nullptr) {
    if (machine.gpus_of(policy.vendor).empty())
      fail("this node has no ", policy.vendor->name, " GPU; leave --vendor out");
    return policy.vendor;
  }
  const std::string_view first = policy.gpus.empty() ? std::string_view() : policy.gpus[0];
  // On a node with several vendors, we take the vendor of the GPU with the best score. These count,
  // in order of importance: the GPU is named first in --gpus, it is usable, its vendor's visible
  // list is set, it is not just for a display, and its vendor comes early in our table.
  const auto score = [&](const Gpu& gpu) {
    const bool is_requested =
        PciAddress::parse(first) == gpu.pci.address || names_by_uuid(first, gpu.uuid);
    return std::tuple(is_requested, gpu.usable,
                      environment.has(list_variable(*gpu.vendor, environment)), !gpu.auxiliary,
                      vendors().data() - gpu.vendor);
  };
  const auto best = std::ranges::max_element(machine.gpus, {}, score);
  return best == machine.gpus.end() ? nullptr : best->vendor;
}

// Interprets one vendor's visible lists in the same way as that vendor's runtime will.
class ListReader {
public:
  ListReader(const Machine& machine, const Environment& environment, const Vendor& vendor,
             Remarks& remarks)
      : machine_(machine), environment_(environment), vendor_(vendor), remarks_(remarks) {
    const bool composite =
        equal_ignoring_case(environment.text(vendor.hierarchy_variable), "composite");
    for (const Gpu* gpu : machine.gpus_of(&vendor))
      if (gpu->usable && (!composite || gpu->partition == 0))
        reachable_.push_back(gpu);
    if (std::ranges::all_of(reachable_, [](const Gpu* gpu) { return gpu->runtime_order >= 0; }))
      std::ranges::stable_sort(reachable_, {}, &Gpu::runtime_order);
    apply_slurm_cgroup(reachable_, environment, vendor);
  }

  // `may_reorder` says that the job does not depend on the runtime's default order of the GPUs, so
  // we may tell the runtime to count in PCI order.
  GpuAllowance read(bool may_reorder) {
    const std::string_view stacked = first_stacked_variable();
    const std::string_view variable = list_variable(vendor_, environment_);
    const auto list = read_list(vendor_, environment_);
    GpuAllowance allowance{&vendor_, {}, reachable_, list || !stacked.empty()};
    std::vector<GrantedGpu> devices = count_devices(allowance, may_reorder);
    if (list)
      devices = filter(devices, variable);
    // A "stacked" list, such as AMD's HIP_VISIBLE_DEVICES, counts within the GPUs that the main
    // list leaves. But schedulers write the same list into all the variables, and applying `2,3`
    // twice would leave no GPU. So we skip a stacked list that equals the main one.
    if (!stacked.empty() && environment_.get(stacked) != list)
      devices = filter(devices, stacked);
    if (!allowance.listed && vendor_.keeps_order && std::ranges::all_of(devices, &GrantedGpu::gpu))
      std::ranges::sort(devices, {}, [](const GrantedGpu& granted) { return granted.gpu->index; });
    if (is_order_hidden())
      remarks_.add(Severity::degraded, Code{"gpu-order-unknown"},
                   "the driver does not tell this user "
                   "which card has which number, so cores cannot be chosen to match; make the "
                   "cards' dev_id files in sysfs readable");
    else if (order_unknown_ && !std::ranges::all_of(devices, &GrantedGpu::gpu))
      remarks_.add(
          Severity::degraded, Code{"gpu-order-unknown"},
          "the GPUs are of unlike models, so CUDA's order of them is ",
          "unknown and cores cannot be chosen to match; ",
          // Do not suggest PCI order on a node that has a display GPU. In that order, the user's
          // list could name the display GPU.
          std::ranges::any_of(reachable_, &Gpu::auxiliary)
              ? ""
              : cat("export ", vendor_.pci_order_variable, "=", vendor_.pci_order_value, " or "),
          "list UUIDs");
    allowance.allowed = std::move(devices);
    return allowance;
  }

private:
  [[nodiscard]] std::string_view first_stacked_variable() const {
    for (const std::string_view name : split(vendor_.stacked_variables, ','))
      if (environment_.get(name))
        return name;
    return {};
  }

  [[nodiscard]] bool is_order_hidden() const {
    return std::ranges::any_of(reachable_, &Gpu::order_hidden);
  }

  // Returns whether the GPUs are all of one model, apart from those for which `is_ignored` is true.
  template <class IsIgnored>
  [[nodiscard]] bool are_alike(IsIgnored is_ignored) const {
    std::set<unsigned> models;
    for (const Gpu* gpu : reachable_)
      if (!std::invoke(is_ignored, gpu))
        models.insert(gpu->pci.model);
    return models.size() <= 1;
  }

  // Returns the devices that the runtime shows when no list is set, in the runtime's order. Each
  // comes with the index or UUID that names it in a list. By default CUDA puts the fastest GPU
  // first. With different models we cannot know that order, so we ask for PCI order or use UUIDs
  // where we may. Where we may not, the devices get null pointers.
  std::vector<GrantedGpu> count_devices(GpuAllowance& allowance, bool may_reorder) {
    std::vector<GrantedGpu> devices;
    if (machine_.gpus.empty()) {
      const bool counted = vendor_.cuda && machine_.unlocated_gpus > 0;
      while (std::cmp_less(devices.size(), counted ? machine_.unlocated_gpus : max_gpus))
        devices.push_back({nullptr, cat(devices.size())});
      return devices;
    }
    const std::string_view order = environment_.text(vendor_.pci_order_variable);
    const bool by_speed = vendor_.fastest_first && order != vendor_.pci_order_value;
    const auto is_small = [](const Gpu* gpu) { return gpu->auxiliary && is_small_gpu(gpu->pci); };
    const bool may_choose_order = !allowance.listed && (may_reorder || are_alike(&Gpu::auxiliary));
    const bool by_pci = order.empty() && may_choose_order;
    // Unless the runtime will count in PCI order, small GPUs come last. CUDA sorts by speed, and a
    // small display chip is certainly the slowest. Level Zero also counts integrated graphics last.
    if (order != vendor_.pci_order_value &&
        (by_speed ? !by_pci : allowance.listed || !order.empty()))
      std::ranges::stable_sort(reachable_, {}, is_small);
    const bool ambiguous = by_speed && !by_pci && !are_alike(is_small);
    const bool have_uuids =
        std::ranges::none_of(reachable_, [](const Gpu* gpu) { return gpu->uuid.empty(); });
    // A MIG instance can only be named by its UUID. CUDA does not accept a list that mixes indexes
    // and UUIDs, so if there is one such instance, we name every device by its UUID.
    const bool by_uuid =
        std::ranges::any_of(reachable_, &Gpu::mig) || (ambiguous && may_choose_order && have_uuids);
    order_unknown_ = (ambiguous && !by_uuid) || is_order_hidden();
    // Never ask for PCI order if the user has set a list. The indexes in that list could then mean
    // other GPUs than the user intended.
    allowance.counts_by_pci = !vendor_.pci_order_variable.empty() && order.empty() && !by_uuid &&
                              !order_unknown_ && !allowance.listed;
    for (const Gpu* gpu : reachable_)
      devices.push_back(
          {order_unknown_ ? nullptr : gpu, by_uuid ? gpu->uuid : cat(devices.size())});
    return devices;
  }

  [[nodiscard]] std::optional<GrantedGpu> by_index(const std::vector<GrantedGpu>& devices,
                                                   std::string_view token) const {
    const size_t digits = std::min(token.find_first_not_of("0123456789"), token.size());
    const auto index = leading_number(token);
    // In a list that Slurm has written, each MIG instance has an index of its own.
    const bool by_instance =
        environment_.has("SLURM_JOB_GPUS") || environment_.has("SLURM_STEP_GPUS");
    const bool tile = !vendor_.hierarchy_variable.empty() && token.substr(digits).starts_with('.');
    size_t position = 0;
    for (const GrantedGpu& device : devices) {
      // Outside Slurm, an index counts cards, and means the first MIG instance of a card that has
      // several. The first number in Intel's `card.tile` also counts cards.
      const bool counted = device.gpu == nullptr || device.gpu->partition == 0 ||
                           ((!device.gpu->mig || by_instance) && !tile);
      if (counted && position++ == index)
        return tile ? tile_of(device, token) : device;
    }
    return std::nullopt;
  }

  [[nodiscard]] GrantedGpu tile_of(const GrantedGpu& card, std::string_view token) const {
    const auto number = parse_number(token.substr(token.find('.') + 1));
    for (const Gpu& gpu : machine_.gpus)
      if (card.gpu != nullptr && gpu.pci.address == card.gpu->pci.address &&
          gpu.partition == number)
        return {&gpu, std::string(token)};
    return {card.gpu, std::string(token)};
  }

  [[nodiscard]] std::optional<GrantedGpu> by_uuid(std::string_view token) const {
    // The older name of a MIG instance is `MIG-GPU-<the card's UUID>/<gi>/<ci>`.
    const bool by_card = to_lower(token).starts_with("mig-gpu-");
    const std::string_view name = by_card ? token.substr(4, token.find('/') - 4) : token;
    std::vector<const Gpu*> matches;
    for (const Gpu* gpu : reachable_)
      if (names_by_uuid(name, gpu->uuid) ||
          (gpu->partition == 0 && names_by_uuid(name, gpu->card_uuid)))
        matches.push_back(gpu);
    if (matches.size() == 1) {
      const bool as_typed = by_card || matches[0]->uuid.starts_with(token);
      return GrantedGpu{matches[0], as_typed ? std::string(token) : matches[0]->uuid};
    }
    if (machine_.gpus.empty())
      return GrantedGpu{nullptr, std::string(token)};
    const bool cannot_tell =
        std::ranges::any_of(reachable_, [](const Gpu* gpu) { return gpu->uuid.empty(); }) ||
        (to_lower(name).starts_with("mig-") && std::ranges::none_of(reachable_, &Gpu::mig));
    if (!matches.empty() || !cannot_tell)
      return std::nullopt;
    remarks_.add(Severity::degraded, Code{"uuid-unknown"}, "nothing here tells which GPU ",
                 quote(token),
                 " is, so cores cannot be chosen to match; check that the driver and NVML are ",
                 "installed, or list GPUs by index");
    return GrantedGpu{nullptr, std::string(token)};
  }

  // Returns the devices that the list in `variable` selects. The runtimes differ on bad lists. Most
  // of them stop at the first entry that names no device, and keep the entries before it, while
  // Level Zero skips that entry. If an entry is repeated, CUDA shows no GPU at all, while HIP and
  // Level Zero skip the repeat.
  [[nodiscard]] std::vector<GrantedGpu> filter(const std::vector<GrantedGpu>& devices,
                                               std::string_view variable) const {
    const std::string_view list = environment_.text(variable);
    if (list.size() > max_list_size || std::ranges::count(list, ',') >= max_gpus)
      fail(variable, " is past the limit of ", max_gpus, " GPUs or ", max_list_size / 1024,
           " KiB; shorten it");
    const bool skips_repeats = vendor_.is_mask || has_field(vendor_.stacked_variables, variable);
    std::vector<GrantedGpu> kept;
    for (std::string_view token : split(list, ',')) {
      token = trim(token);
      // These are the usual ways to say "no GPU", so they get no warning. HTCondor uses `10000`.
      if (token == "-1" || token == "NoDevFiles" || token == "10000") {
        if (vendor_.is_mask)
          continue;
        break;
      }
      const std::string start = to_lower(token.substr(0, 4));
      const bool is_uuid = start == "gpu-" || start == "mig-";
      const auto device = is_uuid ? by_uuid(token) : by_index(devices, token);
      const bool repeated = device && std::ranges::count(kept, device->name, &GrantedGpu::name) > 0;
      if (!device || repeated || (!is_uuid && device->name != token && !parse_number(token)))
        remarks_.add(Severity::degraded, Code{"bad-visible-entry"}, variable, " has ", quote(token),
                     repeated ? " twice" : ", which is not one GPU of those here",
                     "; list each GPU once, by its UUID or an index below ", devices.size());
      if (repeated && vendor_.cuda)
        kept.clear();
      if (device && !repeated)
        kept.push_back(*device);
      else if (!(repeated ? skips_repeats : vendor_.is_mask))
        break;
    }
    if (!vendor_.keeps_order)
      std::ranges::stable_sort(kept, {}, [](const GrantedGpu& granted) {
        return std::pair(leading_number(granted.name),
                         granted.gpu != nullptr ? granted.gpu->partition : 0);
      });
    return kept;
  }

  const Machine& machine_;
  const Environment& environment_;
  const Vendor& vendor_;
  Remarks& remarks_;
  std::vector<const Gpu*> reachable_;
  bool order_unknown_ = false;
};

} // namespace

GpuAllowance read_gpu_allowance(const Machine& machine, const Environment& environment,
                                const Policy& policy, int size, Remarks& remarks) {
  const Vendor* vendor = choose_vendor(machine, environment, policy);
  if (vendor == nullptr) {
    remarks.add(Severity::reason, Code{"no-gpu"}, "this node has no GPU");
    return {};
  }
  const bool has_gpu_request = !policy.gpus.empty() || policy.free_gpus || !policy.map.empty() ||
                               environment.has("PBS_GPUFILE");
  // Unless GPUs were requested, gpubind assigns them only in the mode `normal`. In `safe` and
  // `observe`, the program picks among all the GPUs that it sees.
  const bool assigns_gpus = has_gpu_request || policy.mode == RunMode::normal;
  const GpuList all = machine.gpus_of(vendor);
  const bool gpus_are_named =
      has_gpu_request || (assigns_gpus && grant_leaves_some_out(environment, *vendor, all));
  const bool all_used = size >= std::ranges::count(all, false, &Gpu::auxiliary);
  GpuAllowance allowance =
      ListReader(machine, environment, *vendor, remarks).read(gpus_are_named || all_used);
  apply_pbs_gpu_file(allowance, environment, remarks);
  if (assigns_gpus)
    apply_granted_gpus(allowance, all, environment, remarks);
  if (machine.gpus.empty()) {
    remarks.add(Severity::reason, Code{"gpus-unlocated"}, "the job may use ",
                count_of(allowance.allowed.size(), "GPU"),
                ", but sysfs shows none, so the ranks split the cores evenly");
    return allowance;
  }
  remarks.add(Severity::reason, Code{"allowed-gpus"}, "the job may use ", allowance.allowed.size(),
              " of the node's ", machine.gpus_of(vendor).size(), " ", vendor->name, " GPUs",
              allowance.listed ? ", in the order of its visible list" : "");
  return allowance;
}

} // namespace gpubind
