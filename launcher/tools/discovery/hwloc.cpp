#include "tools/discovery/hwloc.hpp"

#include "tools/discovery/hwloc_objects.hpp"
#include "tools/discovery/kinds.hpp"
#include "machine/serial.hpp"
#include "os/child.hpp"
#include "os/installed.hpp"
#include "os/library.hpp"

#include <cstdlib>

#define HWLOC(function) library.get<decltype(function)>(#function)

namespace gpubind {
namespace {

constexpr std::chrono::seconds time_limit{60};

// The user's HWLOC_XMLFILE and the like would end up in the cache as this machine's hardware.
// Plugins stay out as well: they are slow, and those for CUDA and OpenCL initialise the GPUs.
void isolate(bool with_libxml) {
  clearenv();
  if (with_libxml)
    setenv("HWLOC_PLUGINS_BLACKLIST",
           "hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi", 1);
  else
    setenv("HWLOC_PLUGINS_PATH", "", 1);
}

// Kinds of core came with hwloc 2.4, bandwidths with 2.3, and names of matrices with 2.1. A library
// that lacks one tells of none.
std::vector<CoreKind> kinds_of(const Library& library, hwloc_topology_t topology) {
  using GetKind = int(hwloc_topology_t, unsigned, hwloc_bitmap_t, int*, unsigned*, hwloc_info_s**,
                      unsigned long);
  auto* get = library.find<GetKind>("hwloc_cpukinds_get_info");
  auto* next = HWLOC(hwloc_bitmap_next);
  hwloc_bitmap_t cpus = HWLOC(hwloc_bitmap_alloc)();
  std::vector<CoreKind> kinds;
  int efficiency = 0;
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  while (get != nullptr && get(topology, kinds.size(), cpus, &efficiency, &count, &infos, 0) == 0) {
    const auto info = [&](auto name) { return info_in({infos, count}, name); };
    CoreKind kind{{},
                  cat(info("CoreType")),
                  parse_number(info("LinuxCapacity")).value_or(0),
                  parse_number(info("FrequencyMaxMHz")).value_or(0),
                  std::max(0, efficiency)};
    for (int cpu = next(cpus, -1); cpu >= 0 && cpu < CpuSet::capacity; cpu = next(cpus, cpu))
      kind.cpus.add(cpu);
    kinds.push_back(std::move(kind));
  }
  return kinds;
}

uint64_t bandwidth_of(const Library& library, hwloc_topology_t topology, hwloc_obj_t node) {
  struct Location { // hwloc_location
    int type;
    hwloc_cpuset_t cpus;
  };
  constexpr unsigned bandwidth_attribute = 2;
  constexpr int by_cpus = 1;
  using GetValue =
      int(hwloc_topology_t, unsigned, hwloc_obj_t, Location*, unsigned long, uint64_t*);
  auto* get = library.find<GetValue>("hwloc_memattr_get_value");
  Location from{by_cpus, node->cpuset};
  uint64_t value = 0;
  return get != nullptr && get(topology, bandwidth_attribute, node, &from, 0, &value) == 0 ? value
                                                                                           : 0;
}

void read_links(Machine& machine, const Library& library, hwloc_topology_t topology) {
  auto* name_of =
      library.find<const char*(hwloc_topology_t, hwloc_distances_s*)>("hwloc_distances_get_name");
  std::array<hwloc_distances_s*, 16> matrices{};
  unsigned count = matrices.size();
  HWLOC(hwloc_distances_get)(topology, &count, matrices.data(), 0, 0);
  for (hwloc_distances_s* matrix : matrices)
    if (matrix != nullptr && name_of != nullptr && name_of(topology, matrix) != nullptr)
      read_link_matrix(machine, name_of(topology, matrix), *matrix);
}

// The elements with this tag in `text`.
std::vector<std::string_view> elements(std::string_view text, std::string_view tag) {
  const std::string end = cat("</", tag, ">");
  std::vector<std::string_view> found;
  for (size_t from = 0; (from = text.find(cat("<", tag, " "), from)) != std::string_view::npos;) {
    const size_t close = text.find('>', from);
    const bool empty = close != std::string_view::npos && text[close - 1] == '/';
    const size_t to = empty ? close : text.find(end, from);
    if (to == std::string_view::npos)
      break;
    found.push_back(text.substr(from, to + (empty ? 1 : end.size()) - from));
    from = to;
  }
  return found;
}

// Nothing if hwloc refuses. The process is about to end, so the topology is not freed.
std::optional<Machine> load(const std::string* xml, bool with_libxml) {
  // A package's own hwloc has no libxml2, so only the system's can read XML of another layout.
  constexpr const char* name = "libhwloc.so.15";
  const std::string own = private_file(name);
  const bool use_own = !own.empty() && (!with_libxml || dlopen(name, RTLD_LAZY) == nullptr);
  const Library library(use_own ? own.c_str() : name, "install hwloc 2 (Debian: libhwloc15)");
  hwloc_topology_t topology = nullptr;
  if (HWLOC(hwloc_topology_init)(&topology) != 0)
    return std::nullopt;
  for (const auto unused : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE})
    HWLOC(hwloc_topology_set_type_filter)(topology, unused, HWLOC_TYPE_FILTER_KEEP_NONE);
  if (xml == nullptr) {
    HWLOC(hwloc_topology_set_flags)(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
#if defined(__x86_64__) && HWLOC_API_VERSION >= 0x00020100
    // The x86 backend visits every CPU to run CPUID, and finds nothing that Linux has not told.
    HWLOC(hwloc_topology_set_components)(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
  } else {
    HWLOC(hwloc_topology_set_io_types_filter)(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    const int size = static_cast<int>(xml->size() + 1);
    if (HWLOC(hwloc_topology_set_xmlbuffer)(topology, xml->c_str(), size) != 0)
      return std::nullopt;
  }
  if (HWLOC(hwloc_topology_load)(topology) != 0)
    return std::nullopt;
  hwloc_distances_s* distances = nullptr;
  unsigned count = 1;
  HWLOC(hwloc_distances_get_by_depth)
  (topology, HWLOC_TYPE_DEPTH_NUMANODE, &count, &distances, HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  hwloc_obj_t root = HWLOC(hwloc_get_obj_by_depth)(topology, 0, 0);
  Machine machine = read_objects(root, distances, HWLOC(hwloc_bitmap_next), [&](hwloc_obj_t node) {
    return bandwidth_of(library, topology, node);
  });
  mark_slow_cores(machine, kinds_of(library, topology));
  if (xml != nullptr) {
    read_links(machine, library, topology);
    mark_priority_cores(machine, model_of(root));
  }
  return machine;
}

std::optional<Machine> load_in_child(const std::string* xml, bool with_libxml) {
  const ChildResult result = run_in_child(
      [&](const Send& send) {
        isolate(with_libxml);
        if (const auto machine = load(xml, with_libxml))
          send(serialise(*machine));
      },
      time_limit);
  if (!result.error.empty())
    fail(result.error);
  return result.end == ChildResult::End::finished ? deserialise(result.output) : std::nullopt;
}

} // namespace

Machine discover_cores() {
  auto machine = load_in_child(nullptr, false);
  if (!machine)
    fail("hwloc cannot read this machine; check that /sys is mounted, or pass --topology FILE");
  return std::move(*machine);
}

std::string downgrade_xml(std::string xml) {
  constexpr std::string_view version_3 = "<topology version=\"3.0\">";
  constexpr std::string_view object_end = "</object>";
  const size_t start = xml.find(version_3);
  const size_t last_object = xml.rfind(object_end);
  if (start == std::string::npos || last_object == std::string::npos || last_object < start ||
      !contains(xml, "</topology>"))
    return xml;
  // The tree of objects is the same in both. Of what follows it, only a part is needed.
  const size_t tree_end = last_object + object_end.size();
  std::string kept;
  for (const std::string_view tag : {"distances2", "distances2hetero", "cpukind"})
    for (const std::string_view element : elements(std::string_view(xml).substr(tree_end), tag))
      if (const std::string_view head = element.substr(0, element.find('>'));
          tag == "cpukind" || contains(head, "\"NUMANode\"") || contains(head, "Bandwidth\""))
        kept += cat(element, "\n");
  xml.resize(tree_end);
  xml.replace(start, version_3.size(), "<topology version=\"2.0\">");
  return cat(xml, "\n", kept, "</topology>\n");
}

Machine import_xml(std::string xml, std::string_view name) {
  xml.erase(0, xml.find_first_not_of(" \t\n"));
  xml = downgrade_xml(std::move(xml));
  // hwloc's own parser is quick and small, but reads only the layout that hwloc writes.
  if (contains(xml, "<topology") && contains(xml, "</topology>"))
    for (const bool with_libxml : {false, true})
      if (auto machine = load_in_child(&xml, with_libxml))
        return std::move(*machine);
  fail("topology ", quote(name), " is not complete hwloc XML; save it again with ",
       "`lstopo --whole-io node.xml`");
}

} // namespace gpubind
