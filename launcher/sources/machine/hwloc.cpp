#include "sources/machine/hwloc.hpp"

#include "sources/machine/hwloc_objects.hpp"
#include "sources/machine/serial.hpp"
#include "system/child.hpp"
#include "system/library.hpp"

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

// Nothing if hwloc refuses. The process is about to end, so the topology is not freed.
std::optional<Machine> load(const std::string* xml) {
  const Library library("libhwloc.so.15", "install hwloc 2 (Debian: libhwloc15)");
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
  return read_objects(HWLOC(hwloc_get_obj_by_depth)(topology, 0, 0), distances,
                      HWLOC(hwloc_bitmap_next));
}

std::optional<Machine> load_in_child(const std::string* xml, bool with_libxml) {
  const ChildResult result = run_in_child(
      [&](const Send& send) {
        isolate(with_libxml);
        if (const auto machine = load(xml))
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
  constexpr std::string_view distances_end = "</distances2>";
  const size_t start = xml.find(version_3);
  const size_t last_object = xml.rfind(object_end);
  if (start == std::string::npos || last_object == std::string::npos || last_object < start ||
      !contains(xml, "</topology>"))
    return xml;
  // The tree of objects is the same in both. Of what follows it, only NUMA distances are needed.
  const size_t tree_end = last_object + object_end.size();
  const size_t from = xml.find("<distances2 type=\"NUMANode\"", tree_end);
  const size_t to = xml.find(distances_end, from);
  const std::string distances =
      to == std::string::npos ? "" : xml.substr(from, to + distances_end.size() - from);
  xml.resize(tree_end);
  xml.replace(start, version_3.size(), "<topology version=\"2.0\">");
  return cat(xml, "\n", distances, "\n</topology>\n");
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
