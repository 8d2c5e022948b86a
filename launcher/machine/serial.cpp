#include "machine/serial.hpp"

#include <limits>

namespace gpubind {
namespace {

// Replaces each unusual character of a name with `_`. Names come from files that anyone may have
// written, and a space or a line break would break our format. Real names use only the characters
// that we keep.
std::string sanitise_name(std::string_view name) {
  std::string out(name);
  std::ranges::replace_if(
      out,
      [](char c) {
        return !is_digit(c) && (lower(c) < 'a' || lower(c) > 'z') && !contains("_-.:/", {&c, 1});
      },
      '_');
  return out;
}

std::string serialise(const PciDevice& device) {
  return cat(device.address, " ", device.vendor, " ", device.model, " ", device.class_id, " ",
             device.near, " ", sanitise_name(device.bridges));
}

// Reads the words of one line in order. After a malformed word it goes on with a default value, so
// the caller needs to check `valid` only once, at the end.
class WordReader {
public:
  explicit WordReader(std::string_view line) : rest_(line) {}

  std::string_view word() { return take_field(rest_, ' '); }
  int number(int least = 0, int most = std::numeric_limits<int>::max()) {
    const auto value = parse_number(word());
    return check(value >= least && value <= most ? value : std::nullopt);
  }
  std::vector<int> numbers(int most) {
    std::vector<int> values;
    while (!rest_.empty())
      values.push_back(number(0, most));
    return values;
  }
  PciDevice device() {
    const auto id = [&] { return static_cast<unsigned>(number(0, 0xffff)); };
    return {address(), id(), id(), id(), set<CpuSet>(), sanitise_name(word())};
  }
  template <class Set>
  Set set() {
    return check(Set::parse(word()));
  }
  PciAddress address() { return check(PciAddress::parse(word())); }
  [[nodiscard]] bool valid() const { return valid_ && rest_.empty(); }

private:
  template <class T>
  T check(const std::optional<T>& value) {
    valid_ = valid_ && value;
    return value.value_or(T{});
  }

  std::string_view rest_;
  bool valid_ = true;
};

bool read_line(WordReader words, Machine& machine) {
  constexpr int last_node = NodeSet::capacity - 1;
  const std::string_view kind = words.word();
  if (kind == "core") {
    Core& core = machine.cores.emplace_back();
    core.package = words.number();
    core.cache = words.number();
    core.node = words.number(0, last_node);
    core.cpus = words.numbers(CpuSet::capacity - 1);
  } else if (kind == "node") {
    machine.nodes.push_back({words.number(0, last_node), words.numbers(0xffff)});
  } else if (kind == "gpu") {
    machine.gpus.push_back(
        {nullptr, words.device(), words.number(), words.number(-1), sanitise_name(words.word())});
    Gpu& gpu = machine.gpus.back();
    gpu.vendor = gpu_vendor(gpu.pci);
    return words.valid() && gpu.vendor != nullptr && machine.gpus.size() <= max_gpus;
  } else if (kind == "nic") {
    machine.nics.push_back({words.device(), static_cast<Fabric>(words.number(0, 2)),
                            sanitise_name(words.word()), sanitise_name(words.word()),
                            words.number(), words.number(0, 1) == 1, words.number(0, 1) == 1,
                            words.number(0, 0xffff)});
  } else if (kind == "accelerator") {
    machine.unknown_accelerators.push_back(words.device());
  } else if (kind == "link") {
    machine.links.push_back({words.address(), words.address(),
                             static_cast<LinkKind>(words.number(0, 3)), words.number()});
  } else if (kind == "slow") {
    const auto slow = words.set<CpuSet>();
    for (Core& core : machine.cores)
      core.slow = !core.cpus.empty() && slow.has(core.cpus[0]);
  } else if (kind == "memory" && !machine.nodes.empty()) { // continues the last `node` line
    NumaNode& node = machine.nodes.back();
    node.has_memory = words.number(0, 1) == 1;
    for (auto* extras : {&node.hbm, &node.other})
      for (const int extra : words.set<NodeSet>())
        extras->push_back(extra);
  } else {
    return false;
  }
  return words.valid();
}

bool is_consistent(const Machine& machine) {
  NodeSet nodes;
  for (const NumaNode& node : machine.nodes) {
    if (nodes.has(node.id) ||
        (!node.distances.empty() && node.distances.size() != machine.nodes.size()))
      return false;
    nodes.add(node.id);
  }
  size_t threads = 0;
  for (const Core& core : machine.cores) {
    if (core.cpus.empty())
      return false;
    threads += core.cpus.size();
  }
  const CpuSet cpus = machine.cpus();
  return threads > 0 && threads == static_cast<size_t>(cpus.count()) &&
         nodes == machine.nodes_of(cpus);
}

} // namespace

std::string serialise(const Machine& machine) {
  std::string text;
  CpuSet slow;
  for (const Core& core : machine.cores) {
    text += cat("core ", core.package, " ", core.cache, " ", core.node, " ", join(core.cpus, " "),
                "\n");
    if (core.slow)
      slow.add(core.cpus[0]);
  }
  if (!slow.empty())
    text += cat("slow ", slow, "\n");
  for (const NumaNode& node : machine.nodes)
    text +=
        cat("node ", node.id, " ", join(node.distances, " "), "\nmemory ", node.has_memory ? 1 : 0,
            " ", join(node.hbm, ","), " ", join(node.other, ","), "\n");
  for (const Gpu& gpu : machine.gpus)
    text += cat("gpu ", serialise(gpu.pci), " ", gpu.partition, " ", gpu.runtime_order, " ",
                sanitise_name(gpu.uuid), "\n");
  for (const Nic& nic : machine.nics)
    text += cat("nic ", serialise(nic.pci), " ", static_cast<int>(nic.fabric), " ",
                sanitise_name(nic.name), " ", sanitise_name(nic.fabric_name), " ", nic.port, " ",
                nic.up ? 1 : 0, " ", nic.ethernet ? 1 : 0, " ", nic.rate, "\n");
  for (const PciDevice& device : machine.unknown_accelerators)
    text += cat("accelerator ", serialise(device), "\n");
  for (const Link& link : machine.links)
    text += cat("link ", link.first, " ", link.second, " ", static_cast<int>(link.kind), " ",
                link.bandwidth, "\n");
  return text;
}

std::optional<Machine> deserialise(std::string_view text) {
  Machine machine;
  while (!text.empty())
    if (!read_line(WordReader(take_field(text, '\n')), machine))
      return std::nullopt;
  if (!is_consistent(machine))
    return std::nullopt;
  machine.arrange();
  return machine;
}

} // namespace gpubind
