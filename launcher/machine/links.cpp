#include "machine/drivers.hpp"

#include "machine/nvml.hpp"
#include "os/child.hpp"
#include "os/files.hpp"
#include "os/library.hpp"
#include "planner/links.hpp"

namespace gpubind {
namespace {

using Device = void*;

struct PciInfo { // nvmlPciInfo_t
  std::array<char, 16> short_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned pci_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

// What `ask` sent, or nothing if NVML is absent, fails, crashes or hangs.
std::string ask_nvml(const std::function<void(const Library&, const Send&)>& ask) {
  const ChildResult result = run_in_child(
      [&](const Send& send) {
        const Library nvml("libnvidia-ml.so.1", "install the NVIDIA driver's NVML library");
        if (nvml.get<int()>("nvmlInit_v2")() == 0)
          ask(nvml, send);
      },
      nvml_time_limit);
  return result.end == ChildResult::End::finished && result.error.empty() ? result.output : "";
}

// A line for each lane that is up: the card's address, then that of the other end or `switch`.
void send_lanes(const Library& nvml, const PciAddress& card, const Send& send) {
  constexpr unsigned max_lanes = 36;
  constexpr int switch_type = 2;   // NVML_NVLINK_DEVICE_TYPE_SWITCH
  constexpr unsigned ibm = 0x1014; // on POWER, some lanes lead to the CPU
  Device device = nullptr;
  if (nvml.get<int(const char*, Device*)>("nvmlDeviceGetHandleByPciBusId_v2")(cat(card).c_str(),
                                                                              &device) != 0)
    return;
  const auto state = nvml.get<int(Device, unsigned, int*)>("nvmlDeviceGetNvLinkState");
  const auto peer =
      nvml.get<int(Device, unsigned, PciInfo*)>("nvmlDeviceGetNvLinkRemotePciInfo_v2");
  const auto type = nvml.find<int(Device, unsigned, int*)>("nvmlDeviceGetNvLinkRemoteDeviceType");
  for (unsigned lane = 0; lane < max_lanes; ++lane) {
    int answer = 0;
    PciInfo other{};
    if (state(device, lane, &answer) != 0 || answer != 1)
      continue;
    if (type != nullptr && type(device, lane, &answer) == 0 && answer == switch_type)
      send(cat(card, " switch\n"));
    else if (peer(device, lane, &other) == 0 && (other.pci_id & 0xffff) != ibm)
      send(cat(card, " ", PciAddress{other.domain, other.bus, other.device, 0}, "\n"));
  }
}

void add_nvlinks(Machine& machine) {
  constexpr int lane_bandwidth = 25000;
  std::vector<PciAddress> cards;
  for (const Gpu& gpu : machine.gpus)
    if (gpu.vendor->cuda && gpu.usable && !gpu.mig && gpu.minor)
      cards.push_back(gpu.pci.address);
  if (cards.size() < 2)
    return;
  const std::string lines = ask_nvml([&](const Library& nvml, const Send& send) {
    for (const PciAddress& card : cards)
      send_lanes(nvml, card, send);
  });
  // The ends in a switch have no address, and count as the same.
  const auto address = [](auto text) { return PciAddress::parse(text).value_or(PciAddress{}); };
  Wires wires;
  for (std::string_view line : split(lines, '\n')) {
    const PciAddress card = address(take_field(line, ' '));
    wires[{card, address(line)}] += lane_bandwidth;
  }
  add_links(machine, wires, LinkKind::nvlink);
}

// For an AMD GPU, `runtime_order` is the number of its KFD node.
void add_xgmi(Machine& machine, const std::string& root) {
  constexpr int xgmi = 11; // CRAT_IOLINK_TYPE_XGMI
  std::map<int, PciAddress> cards;
  for (const Gpu* gpu : machine.gpus_of(find_vendor("amd")))
    if (gpu->partition == 0 && !gpu->device_node.empty())
      cards[gpu->runtime_order] = gpu->pci.address;
  for (const auto& [node, card] : cards) {
    const std::string links = cat(root, "/sys/class/kfd/kfd/topology/nodes/", node, "/io_links/");
    for (const std::string& name : list_directory(links)) {
      const std::string properties = read_attribute(cat(links, name, "/properties"));
      const auto number = [&](std::string_view key) {
        return parse_number(value_after(properties, cat(key, " "))).value_or(-1);
      };
      if (const auto other = cards.find(number("node_to"));
          number("type") == xgmi && other != cards.end() && card < other->second)
        machine.links.push_back(
            {card, other->second, LinkKind::xgmi, std::max(1, number("max_bandwidth"))});
    }
  }
}

} // namespace

void load_links(Machine& machine, const std::string& root) {
  if (!machine.links.empty())
    return;
  add_nvlinks(machine);
  add_xgmi(machine, root);
}

int nvml_gpu_count() {
  const std::string answer = ask_nvml([](const Library& nvml, const Send& send) {
    if (unsigned count = 0; nvml.get<int(unsigned*)>("nvmlDeviceGetCount_v2")(&count) == 0)
      send(cat(count));
  });
  return std::clamp(parse_number(answer).value_or(0), 0, max_gpus);
}

} // namespace gpubind
