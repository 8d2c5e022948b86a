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

// Calls `ask` for each card and returns its lines, as `address answer`.
ChildResult ask_each(const std::vector<PciAddress>& cards, std::chrono::seconds limit,
                     std::vector<std::string> (*ask)(const Library&, Device)) {
  return run_in_child(
      [&](const Send& send) {
        const Library nvml("libnvidia-ml.so.1", "install the NVIDIA driver's NVML library");
        if (const int error = nvml.get<int()>("nvmlInit_v2")())
          fail("NVML does not start (error ", error, "); run `gpubind doctor`");
        const auto find = nvml.get<int(const char*, Device*)>("nvmlDeviceGetHandleByPciBusId_v2");
        for (const PciAddress& card : cards)
          if (Device device = nullptr; find(cat(card).c_str(), &device) == 0)
            for (const std::string& answer : ask(nvml, device))
              send(cat(card, " ", answer, "\n"));
      },
      limit);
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

// Lines of `kind pid bytes`, where `kind` is Compute or Graphics.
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
  return lines;
}

PciAddress take_address(std::string_view& line) {
  return PciAddress::parse(take_field(line, ' ')).value_or(PciAddress{});
}

} // namespace

std::multimap<PciAddress, std::string> nvml_mig_instances(const std::vector<PciAddress>& cards) {
  const ChildResult result = ask_each(cards, nvml_time_limit, ask_instances);
  std::multimap<PciAddress, std::string> instances;
  for (std::string_view line : split(result.output, '\n')) {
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
  const ChildResult result = ask_each(cards, limit, ask_users);
  if (result.end != ChildResult::End::finished)
    return {{}, "NVML hangs or crashes; run `gpubind doctor`"};
  GpuUsers found{{}, result.error};
  for (std::string_view line : split(result.output, '\n')) {
    const PciAddress card = take_address(line);
    const bool renders = take_field(line, ' ') == "Graphics";
    const pid_t pid = parse_number(take_field(line, ' ')).value_or(0);
    if (!renders || uses == Uses::all)
      found.users.push_back({card, pid, parse_number<uint64_t>(line).value_or(0), renders});
  }
  return found;
}

} // namespace gpubind
