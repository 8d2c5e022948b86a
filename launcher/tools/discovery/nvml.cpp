#include "tools/discovery/nvml.hpp"

#include "os/files.hpp"
#include "planner/pci.hpp"
#include "tools/discovery/library.hpp"

namespace gpubind {
namespace {

// NVML comes with the driver, and its header only with the toolkit, which gpubind does not need.
// So the few types that it uses are declared here.
using Device = void*;

struct ProcessInfo { // nvmlProcessInfo_v2_t
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr unsigned long long value_not_available = ~0ULL;
constexpr int function_not_found = 13;

struct MemoryInfo { // nvmlMemory_t
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

struct PciInfo { // nvmlPciInfo_t
  std::array<char, 16> short_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned pci_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

std::vector<std::string> ask_lanes(const Library& nvml, Device card) {
  constexpr unsigned max_lanes = 36;
  constexpr int switch_type = 2;   // NVML_NVLINK_DEVICE_TYPE_SWITCH
  constexpr unsigned ibm = 0x1014; // on POWER, some lanes lead to the CPU
  const auto state = nvml.get<int(Device, unsigned, int*)>("nvmlDeviceGetNvLinkState");
  const auto peer =
      nvml.get<int(Device, unsigned, PciInfo*)>("nvmlDeviceGetNvLinkRemotePciInfo_v2");
  const auto type = nvml.find<int(Device, unsigned, int*)>("nvmlDeviceGetNvLinkRemoteDeviceType");
  std::vector<std::string> ends;
  for (unsigned lane = 0; lane < max_lanes; ++lane) {
    int answer = 0;
    PciInfo other{};
    if (state(card, lane, &answer) != 0 || answer != 1)
      continue;
    if (type != nullptr && type(card, lane, &answer) == 0 && answer == switch_type)
      ends.emplace_back("switch");
    else if (peer(card, lane, &other) == 0 && (other.pci_id & 0xffff) != ibm)
      ends.push_back(cat(PciAddress{other.domain, other.bus, other.device, 0}));
  }
  return ends;
}

std::vector<std::string> ask_instances(const Library& nvml, Device card) {
  std::vector<std::string> uuids;
  unsigned slots = 0;
  nvml.get<int(Device, unsigned*)>("nvmlDeviceGetMaxMigDeviceCount")(card, &slots);
  const auto find = nvml.get<int(Device, unsigned, Device*)>("nvmlDeviceGetMigDeviceHandleByIndex");
  const auto read_uuid = nvml.get<int(Device, char*, unsigned)>("nvmlDeviceGetUUID");
  for (unsigned slot = 0; slot < slots; ++slot) {
    std::array<char, 96> uuid{};
    if (Device instance = nullptr;
        find(card, slot, &instance) == 0 && read_uuid(instance, uuid.data(), uuid.size()) == 0)
      uuids.emplace_back(uuid.data());
  }
  return uuids;
}

std::vector<std::string> ask_users(const Library& nvml, Device card) {
  using List = int(Device, unsigned*, ProcessInfo*);
  std::vector<std::string> lines;
  std::vector<ProcessInfo> processes(4096);
  for (const std::string_view kind : {"Compute", "Graphics"}) {
    const std::string name = cat("nvmlDeviceGet", kind, "RunningProcesses_v");
    auto* list = nvml.find<List>((name + "3").c_str());
    if (list == nullptr)
      list = nvml.find<List>((name + "2").c_str());
    auto count = static_cast<unsigned>(processes.size());
    const int error = list != nullptr ? list(card, &count, processes.data()) : function_not_found;
    // A card that cannot render, as in MIG mode, may refuse to list graphics processes.
    if (error != 0 && kind == "Compute")
      fail("NVML does not list a GPU's processes (error ", error, "); run `gpubind doctor`");
    for (const ProcessInfo& process : std::span(processes).first(error == 0 ? count : 0))
      lines.push_back(cat(kind, " ", process.pid, " ",
                          process.bytes == value_not_available ? 0 : process.bytes));
  }
  const auto memory = nvml.find<int(Device, MemoryInfo*)>("nvmlDeviceGetMemoryInfo");
  if (MemoryInfo info{}; memory != nullptr && memory(card, &info) == 0)
    lines.push_back(cat("Free 0 ", info.free));
  return lines;
}

} // namespace

void answer_from_nvml(std::string_view question, std::string_view cards) {
  const Library nvml("libnvidia-ml.so.1", "install the NVIDIA driver's NVML library");
  if (const int error = nvml.get<int()>("nvmlInit_v2")())
    fail("NVML does not start (error ", error, "); run `gpubind doctor`");
  if (question == "count") {
    if (unsigned count = 0; nvml.get<int(unsigned*)>("nvmlDeviceGetCount_v2")(&count) == 0)
      print(cat(count));
    return;
  }
  const auto ask = question == "lanes"       ? ask_lanes
                   : question == "instances" ? ask_instances
                                             : ask_users;
  const auto find = nvml.get<int(const char*, Device*)>("nvmlDeviceGetHandleByPciBusId_v2");
  for (const std::string_view card : split(cards, ','))
    if (Device device = nullptr; find(std::string(card).c_str(), &device) == 0)
      for (const std::string& answer : ask(nvml, device))
        print(cat(card, " ", answer, "\n"));
}

} // namespace gpubind
