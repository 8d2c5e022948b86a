#include "machine/drivers.hpp"

#include "machine/nvml.hpp"
#include "machine/sysfs.hpp"
#include "os/files.hpp"

#include <map>

namespace gpubind {
namespace {

// Records the GPU's device node, and whether this process may open it. access(2) checks the device
// cgroup just as open(2) does, but it does not wake the GPU up.
void use_device_node(Gpu& gpu, std::string path) {
  gpu.usable = access(path.c_str(), R_OK | W_OK) == 0;
  gpu.device_node = std::move(path);
}

// Replaces the vendor's GPUs with those that the driver lists, `found`. A card that the driver does
// not list stays, marked as unusable, because the cores next to it belong to other jobs. If the
// driver lists no card at all, it is not running this machine's cards, and nothing changes.
void replace_vendor_gpus(Machine& machine, const Vendor& vendor, const std::vector<Gpu>& found) {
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

// Replaces each card that is split into MIG instances with those instances. Only NVIDIA's NVML
// library knows their UUIDs, so we load it, but only if /proc shows that there are instances.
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
    // After a boot, the device nodes may not exist until the first CUDA program has run. That
    // program creates them through nvidia-modprobe, so the GPU is usable if nvidia-modprobe is
    // installed.
    if (!gpu.usable && !exists(root + "/dev/nvidiactl") && !exists(gpu.device_node))
      gpu.usable = exists(root + "/usr/bin/nvidia-modprobe");
    gpu.usable = gpu.usable && value_after(information, "GPU Excluded:") != "Yes";
  }
  replace_vendor_gpus(machine, vendor, expand_mig(found, root));
}

// AMD's compute driver, KFD, lists the GPUs as numbered nodes in sysfs. ROCm counts GPUs in the
// order of those nodes, which need not be PCI order. Each partition of a card is a node of its own.
// KFD puts the partition's number in place of the PCI function in `location_id`, so we ignore the
// function when we look for the card.
void probe_amd(Machine& machine, const Vendor& vendor, const std::string& root) {
  const std::string nodes = root + "/sys/class/kfd/kfd/topology/nodes/";
  const std::vector<const Gpu*> cards = machine.gpus_of(&vendor);
  std::vector<Gpu> found;
  std::map<PciAddress, int> partitions;
  for (int node = 0; exists(cat(nodes, node)); ++node) {
    // If the device cgroup denies a GPU, reading this file fails, and we skip the node.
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
  replace_vendor_gpus(machine, vendor, found);
}

// Cambricon's driver does not show which card a device node belongs to, so we assume that the nodes
// are numbered in PCI order.
void probe_cambricon(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor))
    if (const std::string node = cat(root, "/dev/cambricon_dev", card->index); exists(node))
      use_device_node(found.emplace_back(*card), node);
  replace_vendor_gpus(machine, vendor, found);
}

// Each board numbers its Ascend cards in an order of its own. The driver gives a card's number in
// the file dev_id, but most users may not read that file.
void probe_ascend(Machine& machine, const Vendor& vendor, const std::string& root) {
  std::vector<Gpu> found;
  for (const Gpu* card : machine.gpus_of(&vendor)) {
    const std::string path = cat(pci_directory(root), card->pci.address, "/dev_id");
    const auto id = parse_number(read_attribute(path));
    Gpu& gpu = found.emplace_back(*card);
    gpu.order_hidden = !id && exists(path);
    gpu.runtime_order = id.value_or(card->index);
    // A container has one device node for each of its cards. So even if we do not know the cards'
    // order, we get the right number of usable cards.
    if (exists(root + "/dev/davinci_manager"))
      use_device_node(gpu, cat(root, "/dev/davinci", gpu.runtime_order));
  }
  replace_vendor_gpus(machine, vendor, found);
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
  replace_vendor_gpus(machine, vendor, found);
}

} // namespace

int count_unlocated_gpus(const std::string& root) {
  // WSL2 has one device node for all its GPUs, so we must ask NVML how many there are.
  if (exists(root + "/dev/dxg"))
    return nvml_gpu_count();
  // A Jetson has one GPU, which is a part of its processor and not a PCI device.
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
  std::map<PciAddress, std::string> others; // the cards without a compute driver, and their drivers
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
