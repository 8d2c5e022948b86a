#include "machine/drivers.hpp"

#include "machine/nvml.hpp"
#include "machine/sysfs.hpp"
#include "os/files.hpp"

#include <map>

namespace gpubind {
namespace {

// access(2) asks the device cgroup just as open(2) does, but does not wake the GPU.
void use_device_node(Gpu& gpu, std::string path) {
  gpu.usable = access(path.c_str(), R_OK | W_OK) == 0;
  gpu.device_node = std::move(path);
}

// Replaces the vendor's GPUs by `found`. Cards that the driver does not list stay, as unusable,
// since other jobs own the cores next to them. If it lists none, this is not its machine.
void adopt(Machine& machine, const Vendor& vendor, const std::vector<Gpu>& found) {
  if (found.empty())
    return;
  std::erase_if(machine.gpus, [&](const Gpu& gpu) {
    return std::ranges::any_of(found,
                               [&](const Gpu& f) { return f.pci.address == gpu.pci.address; });
  });
  for (Gpu& gpu : machine.gpus)
    gpu.usable = gpu.usable && gpu.vendor != &vendor;
  machine.gpus.insert(machine.gpus.end(), found.begin(), found.end());
}

bool has_mig_instances(const Gpu& gpu, const std::string& root) {
  return gpu.minor && !list_directory(cat(root, "/proc/driver/nvidia/capabilities/gpu",
                                          static_cast<int>(*gpu.minor), "/mig"))
                           .empty();
}

// Only NVML knows the UUIDs of MIG instances, so it is loaded where the driver shows some.
std::vector<Gpu> expand_mig(const std::vector<Gpu>& cards, const std::string& root) {
  std::vector<PciAddress> split_cards;
  for (const Gpu& card : cards)
    if (card.usable && has_mig_instances(card, root))
      split_cards.push_back(card.pci.address);
  if (split_cards.empty())
    return cards;
  const auto instances = nvml_mig_instances(split_cards);
  std::vector<Gpu> devices;
  for (const Gpu& card : cards) {
    const auto [first, last] = instances.equal_range(card.pci.address);
    if (first == last)
      devices.push_back(card);
    int partition = 0;
    for (auto instance = first; instance != last; ++instance) {
      Gpu& gpu = devices.emplace_back(card);
      gpu.card_uuid = std::exchange(gpu.uuid, instance->second);
      gpu.partition = partition++;
      gpu.mig = true;
    }
  }
  return devices;
}

void probe_nvidia(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor)) {
    const std::string information =
        read_attribute(cat(root, "/proc/driver/nvidia/gpus/", card->pci.address, "/information"));
    const auto minor = parse_number(value_after(information, "Device Minor:"));
    if (!minor)
      continue;
    Gpu& gpu = found.emplace_back(*card);
    gpu.minor = DeviceMinor{*minor};
    if (const auto uuid = value_after(information, "GPU UUID:"); !contains(uuid, "?"))
      gpu.uuid = uuid;
    use_device_node(gpu, cat(root, "/dev/nvidia", *minor));
    // Until the first CUDA program has run after a boot, the nodes may not exist yet.
    if (!gpu.usable && !exists(root + "/dev/nvidiactl") && !exists(gpu.device_node))
      gpu.usable = exists(root + "/usr/bin/nvidia-modprobe");
    gpu.usable = gpu.usable && value_after(information, "GPU Excluded:") != "Yes";
  }
  adopt(machine, vendor, expand_mig(found, root));
}

// ROCm counts GPUs in the order of the kernel's KFD nodes, which need not be PCI order. Each
// partition is a node, and the PCI function in its location is its number.
void probe_amd(Machine& machine, const Vendor& vendor, const std::string& root) {
  const std::string nodes = root + "/sys/class/kfd/kfd/topology/nodes/";
  const std::vector<const Gpu*> cards = machine.gpus_of(&vendor);
  std::vector<Gpu> found;
  std::map<PciAddress, int> partitions;
  for (int node = 0; exists(cat(nodes, node)); ++node) {
    // The kernel refuses this file for a GPU that the device cgroup denies.
    const std::string properties = read_attribute(cat(nodes, node, "/properties"));
    const auto number = [&](std::string_view key) {
      return parse_number<uint64_t>(value_after(properties, cat(key, " "))).value_or(0);
    };
    const auto location = static_cast<unsigned>(number("location_id"));
    const auto card = std::ranges::find_if(cards, [&](const Gpu* gpu) {
      const PciAddress& at = gpu->pci.address;
      return at.domain == number("domain") && (at.bus << 5 | at.device) == location >> 3;
    });
    if (number("simd_count") == 0 || card == cards.end())
      continue;
    found.push_back({&vendor, (*card)->pci, partitions[(*card)->pci.address]++, node});
    if (number("unique_id") != 0)
      found.back().uuid = cat("GPU-", to_hex(number("unique_id"), 16));
    use_device_node(found.back(), cat(root, "/dev/dri/renderD", number("drm_render_minor")));
  }
  adopt(machine, vendor, found);
}

// The driver does not publish which card a node belongs to; PCI order is assumed.
void probe_cambricon(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor))
    if (const std::string node = cat(root, "/dev/cambricon_dev", card->index); exists(node))
      use_device_node(found.emplace_back(*card), node);
  adopt(machine, vendor, found);
}

// Boards number these cards in an order of their own, which the driver tells to few users.
void probe_ascend(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor)) {
    const std::string path = cat(pci_directory(root), card->pci.address, "/dev_id");
    const auto id = parse_number(read_attribute(path));
    Gpu& gpu = found.emplace_back(*card);
    gpu.order_hidden = !id && exists(path);
    gpu.runtime_order = id.value_or(card->index);
    // A container has as many nodes as it has cards, so the count is right even with the order
    // hidden.
    if (exists(root + "/dev/davinci_manager"))
      use_device_node(gpu, cat(root, "/dev/davinci", gpu.runtime_order));
  }
  adopt(machine, vendor, found);
}

bool is_compute_driver(std::string_view name) {
  return !name.empty() && !contains(name, "vfio") &&
         !has_field("pci-stub,pciback,nouveau,NovaCore,radeon", name);
}

void probe_render_nodes(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor))
    for (const auto& name : list_directory(cat(pci_directory(root), card->pci.address, "/drm")))
      if (name.starts_with("renderD"))
        use_device_node(found.emplace_back(*card), cat(root, "/dev/dri/", name));
  adopt(machine, vendor, found);
}

} // namespace

int count_unlocated_gpus(const std::string& root) {
  // WSL2 has one device node for all its GPUs.
  if (exists(root + "/dev/dxg"))
    return nvml_gpu_count();
  // A Jetson's GPU is a part of its processor.
  if (exists(root + "/dev/nvgpu/igpu0") || exists(root + "/dev/nvhost-ctrl-gpu"))
    return 1;
  if (!exists(root + "/dev/nvidiactl"))
    return 0;
  return static_cast<int>(
      std::ranges::count_if(list_directory(root + "/dev"), [&](const std::string& name) {
        return number_after(name, "nvidia") &&
               access(cat(root, "/dev/", name).c_str(), R_OK | W_OK) == 0;
      }));
}

void probe_driver(Machine& machine, const Vendor& vendor, const std::string& root) {
  if (vendor.name == "nvidia")
    probe_nvidia(machine, vendor, root);
  else if (vendor.name == "amd")
    probe_amd(machine, vendor, root);
  else if (vendor.name == "cambricon")
    probe_cambricon(machine, vendor, root);
  else if (vendor.name == "ascend")
    probe_ascend(machine, vendor, root);
  else
    probe_render_nodes(machine, vendor, root);
}

void drop_driverless_cards(Machine& machine, const std::string& root) {
  std::map<PciAddress, std::string> others; // the cards that no compute driver has
  bool any_works = false;
  for (const Gpu& gpu : machine.gpus)
    if (const std::string driver = gpu.device_node.empty() ? driver_of(gpu.pci, root) : "";
        gpu.device_node.empty() && !is_compute_driver(driver))
      others[gpu.pci.address] = driver;
    else
      any_works = any_works || !gpu.auxiliary;
  for (const auto& other : others) {
    if (other.second.empty() && !any_works)
      continue;
    machine.driverless.push_back({other.first, other.second});
    std::erase_if(machine.gpus, [&](const Gpu& gpu) { return gpu.pci.address == other.first; });
  }
}

} // namespace gpubind
