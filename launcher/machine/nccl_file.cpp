// The file is XML. It has a <cpu> element for each NUMA node, which contains that node's PCI
// devices, or the PCI switches above them:
//
//   <system version="1">
//     <cpu numaid="0" affinity="00000000,00ffffff">
//       <pci busid="0001:00:00.0"/>
//
// NCCL reads the file with a small parser of its own, which knows only tags, attributes and
// comments. So we need to understand no more than those.

#include "machine/nccl_file.hpp"

#include "os/files.hpp"
#include "planner/cpu_expression.hpp"
#include "planner/error.hpp"

namespace gpubind {
namespace {

struct CpuElement {
  std::optional<int> node;
  std::string affinity;
  std::vector<PciAddress> devices = {};
};

// Returns the value of the attribute `name`, or an empty string if the tag lacks it. `tag` is the
// text between `<` and `>`.
std::string_view attribute_of(std::string_view tag, std::string_view name) {
  while (contains(tag, "=")) {
    const std::string_view before = trim(take_field(tag, '='));
    tag = trim(tag);
    const char mark = tag.starts_with('\'') ? '\'' : '"';
    take_field(tag, mark);
    const std::string_view value = take_field(tag, mark);
    if (before.substr(before.find_last_of(" \t\n") + 1) == name)
      return trim(value);
  }
  return {};
}

std::vector<CpuElement> read_cpu_elements(std::string_view text) {
  std::vector<CpuElement> elements;
  std::vector<std::string_view> open;
  for (take_field(text, '<'); !text.empty(); take_field(text, '<')) {
    const size_t end = text.find(text.starts_with("!--") ? "-->" : ">");
    if (end == std::string_view::npos)
      fail("it ends within a tag");
    const std::string_view tag = trim(text.substr(0, end));
    text.remove_prefix(end);
    const std::string_view name = tag.substr(0, tag.find_first_of(" \t\n/", 1));
    if (name.starts_with('!') || name.starts_with('?'))
      continue;
    if (name.starts_with('/')) {
      if (open.empty() || open.back() != name.substr(1))
        fail(quote(cat("<", name, ">")), " closes nothing");
      open.pop_back();
      continue;
    }
    if (name == "cpu")
      elements.push_back(
          {parse_number(attribute_of(tag, "numaid")), std::string(attribute_of(tag, "affinity"))});
    if (const auto address = PciAddress::parse(attribute_of(tag, "busid"));
        address && name == "pci" && std::ranges::count(open, "cpu") > 0)
      elements.back().devices.push_back(*address);
    if (!tag.ends_with('/'))
      open.push_back(name);
  }
  if (!open.empty())
    fail(quote(cat("<", open.back(), ">")), " is never closed");
  if (elements.empty())
    fail("it has no <cpu> element");
  return elements;
}

// Returns the CPUs of each <cpu> element. Some clouds have shipped files with the right `numaid`
// but a wrong `affinity` mask, and others give no mask. So we go by `numaid`, and use the masks
// only if this machine does not have the NUMA nodes that the file names.
std::vector<CpuSet> cpus_of_elements(const std::vector<CpuElement>& elements,
                                     const Machine& machine) {
  const bool has_nodes =
      machine.nodes.size() > 1 && std::ranges::all_of(elements, [&](const CpuElement& element) {
        return element.node && !machine.cpus_of_node(*element.node).empty();
      });
  std::vector<CpuSet> cpus;
  for (const CpuElement& element : elements) {
    if (!has_nodes && element.affinity.empty())
      fail("it names a NUMA node that this machine does not have");
    cpus.push_back(has_nodes ? machine.cpus_of_node(*element.node)
                             : parse_cpu_list(cat("0x", element.affinity)) & machine.cpus());
    if (cpus.back().empty())
      fail("it names CPUs that this machine does not have");
  }
  return cpus;
}

bool lists_device(const CpuElement& element, const PciDevice& device) {
  return std::ranges::any_of(element.devices, [&](const PciAddress& address) {
    return address == device.address || has_field(device.bridges, cat(address), '/');
  });
}

void place_devices(Machine& machine, std::string_view text) {
  const std::vector<CpuElement> elements = read_cpu_elements(text);
  const std::vector<CpuSet> cpus = cpus_of_elements(elements, machine);
  const auto place = [&](PciDevice& device) {
    for (size_t at = 0; at < elements.size() && !machine.knows_place_of(device); ++at)
      if (lists_device(elements[at], device))
        device.near = cpus[at];
    return machine.knows_place_of(device);
  };
  if (std::ranges::count_if(machine.gpus, [&](Gpu& gpu) { return place(gpu.pci); }) == 0)
    fail("it gives no place to any GPU of this machine");
  for (Nic& nic : machine.nics)
    place(nic.pci);
}

} // namespace

void place_devices_by_nccl_file(Machine& machine, const std::string& path) {
  if (path.empty() || std::ranges::all_of(machine.gpus, [&](const Gpu& gpu) {
        return gpu.auxiliary || machine.knows_place_of(gpu.pci);
      }))
    return;
  try {
    if (!is_regular_file(path))
      fail("it is missing or is no ordinary file");
    place_devices(machine, read_text_file(path, mebibyte, "the file"));
  } catch (const Error& error) {
    std::string_view cause = error.what();
    machine.nccl_file_problem =
        cat("NCCL_TOPO_FILE ", quote(path), " is ignored, since ", take_field(cause, ';'),
            "; name the file for this kind of node");
  }
}

} // namespace gpubind
