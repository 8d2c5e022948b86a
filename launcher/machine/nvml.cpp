#include "machine/nvml.hpp"

#include "os/child.hpp"
#include "os/library.hpp"

namespace gpubind {
namespace {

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

NvmlAnswer ask_nvml(std::chrono::seconds limit,
                    const std::function<void(const Library&, const Send&)>& ask) {
  const ChildResult result = run_in_child(
      [&](const Send& send) {
        const Library nvml("libnvidia-ml.so.1", "install the NVIDIA driver's NVML library");
        if (const int error = nvml.get<int()>("nvmlInit_v2")())
          fail("NVML does not start (error ", error, "); run `gpubind doctor`");
        ask(nvml, send);
      },
      limit);
  if (result.end != ChildResult::End::finished)
    return {"", "NVML hangs or crashes; run `gpubind doctor`", true};
  return {result.output, result.error};
}

// The lines read `address answer`.
NvmlAnswer ask_each(const std::vector<PciAddress>& cards, std::chrono::seconds limit,
                    std::vector<std::string> (*ask)(const Library&, Device)) {
  return ask_nvml(limit, [&](const Library& nvml, const Send& send) {
    const auto find = nvml.get<int(const char*, Device*)>("nvmlDeviceGetHandleByPciBusId_v2");
    for (const PciAddress& card : cards)
      if (Device device = nullptr; find(cat(card).c_str(), &device) == 0)
        for (const std::string& answer : ask(nvml, device))
          send(cat(card, " ", answer, "\n"));
  });
}

// A rank that went on without an answer would plan for other GPUs than the rest of its job.
std::string lines_for_plan(const NvmlAnswer& answer) {
  if (answer.broke_off)
    fail(answer.problem);
  return answer.lines;
}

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

// Lines of `kind pid bytes`, where `kind` is Compute or Graphics, and one of `Free 0 bytes`.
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
    // A card that cannot render, as in MIG mode, may refuse the second question.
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

PciAddress take_address(std::string_view& line) {
  return PciAddress::parse(take_field(line, ' ')).value_or(PciAddress{});
}

} // namespace

NvmlAnswer nvml_lanes(const std::vector<PciAddress>& cards) {
  return ask_each(cards, nvml_time_limit, ask_lanes);
}

int nvml_gpu_count() {
  const NvmlAnswer answer = ask_nvml(nvml_time_limit, [](const Library& nvml, const Send& send) {
    if (unsigned count = 0; nvml.get<int(unsigned*)>("nvmlDeviceGetCount_v2")(&count) == 0)
      send(cat(count));
  });
  return std::clamp(parse_number(lines_for_plan(answer)).value_or(0), 0, max_gpus);
}

std::multimap<PciAddress, std::string> nvml_mig_instances(const std::vector<PciAddress>& cards) {
  const std::string lines = lines_for_plan(ask_each(cards, nvml_time_limit, ask_instances));
  std::multimap<PciAddress, std::string> instances;
  for (std::string_view line : split(lines, '\n')) {
    const PciAddress card = take_address(line);
    instances.emplace(card, line);
  }
  return instances;
}

GpuUsers nvml_users(const Machine& machine, std::chrono::seconds limit, Uses uses) {
  std::vector<PciAddress> cards;
  for (const Gpu& gpu : machine.gpus)
    if (gpu.vendor->cuda && gpu.usable && gpu.partition == 0)
      cards.push_back(gpu.pci.address);
  if (cards.empty())
    return {{}, "there is no NVIDIA GPU to ask NVML about"};
  const NvmlAnswer answer = ask_each(cards, limit, ask_users);
  GpuUsers found{{}, answer.problem};
  for (std::string_view line : split(answer.lines, '\n')) {
    const PciAddress card = take_address(line);
    const std::string_view kind = take_field(line, ' ');
    const pid_t pid = parse_number(take_field(line, ' ')).value_or(0);
    const uint64_t bytes = parse_number<uint64_t>(line).value_or(0);
    if (kind == "Free")
      found.free_bytes[card] = bytes;
    else if (kind == "Compute" || uses == Uses::all)
      found.users.push_back({card, pid, bytes, kind == "Graphics"});
  }
  return found;
}

} // namespace gpubind
