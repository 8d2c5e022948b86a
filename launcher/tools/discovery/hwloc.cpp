#include "tools/discovery/hwloc.hpp"

#include "tools/discovery/hwloc_objects.hpp"
#include "tools/discovery/kinds.hpp"
#include "tools/discovery/xml_version.hpp"

#include <cstdlib>
#include <memory>

namespace gpubind {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// hwloc takes its settings from the environment, where the user's HWLOC_XMLFILE would end up in our
// cache as this machine's hardware. So the environment is cleared first. hwloc's plugins stay out
// too, because they are slow to load, and those for CUDA and OpenCL initialise the GPUs.
Topology new_topology(bool with_libxml) {
  clearenv();
  if (with_libxml)
    setenv("HWLOC_PLUGINS_BLACKLIST",
           "hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi", 1);
  else
    setenv("HWLOC_PLUGINS_PATH", "", 1);
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0)
    throw std::bad_alloc();
  for (const auto unused : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE})
    hwloc_topology_set_type_filter(topology, unused, HWLOC_TYPE_FILTER_KEEP_NONE);
  return {topology, hwloc_topology_destroy};
}

std::optional<Machine> load_xml(const std::string& xml, bool with_libxml) {
  const Topology topology = new_topology(with_libxml);
  hwloc_topology_set_io_types_filter(topology.get(), HWLOC_TYPE_FILTER_KEEP_ALL);
  const int size = static_cast<int>(xml.size() + 1);
  if (hwloc_topology_set_xmlbuffer(topology.get(), xml.c_str(), size) != 0 ||
      hwloc_topology_load(topology.get()) != 0)
    return std::nullopt;
  Machine machine = read_objects(topology.get());
  mark_slow_cores(machine, read_kinds_of_core(topology.get()));
  read_links(machine, topology.get());
  mark_priority_cores(machine, processor_model(topology.get()));
  return machine;
}

} // namespace

std::optional<Machine> discover_cores() {
  const Topology topology = new_topology(false);
  hwloc_topology_set_flags(topology.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
#ifdef __x86_64__
  // The x86 backend visits every CPU to run CPUID, and finds nothing that Linux has not told.
  hwloc_topology_set_components(topology.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
  if (hwloc_topology_load(topology.get()) != 0)
    return std::nullopt;
  Machine machine = read_objects(topology.get());
  mark_slow_cores(machine, read_kinds_of_core(topology.get()));
  return machine;
}

std::optional<Machine> import_xml(std::string xml) {
  xml.erase(0, xml.find_first_not_of(" \t\r\n"));
  xml = downgrade_xml(std::move(xml));
  if (!contains(xml, "<topology") || !contains(xml, "</topology>"))
    return std::nullopt;
  // hwloc's own parser is quick and small, but reads only XML that is laid out as hwloc writes it.
  std::optional<Machine> machine = load_xml(xml, false);
  return machine ? std::move(machine) : load_xml(xml, true);
}

} // namespace gpubind
