// The facts that only newer versions of hwloc 2 know: kinds of core, and bandwidths of memory.

#include "tools/discovery/hwloc_objects.hpp"

#include <memory>

namespace gpubind {

#if HWLOC_API_VERSION >= 0x00020400

// A job's LD_LIBRARY_PATH may hold an older hwloc than the one that gpubind was built with, such as
// the copy that comes with an MPI module. These references are weak, so that gpubind-tools still
// starts with such an hwloc.
#pragma weak hwloc_cpukinds_get_info
#pragma weak hwloc_memattr_get_value

std::vector<CoreKind> read_kinds_of_core(hwloc_topology_t topology) {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> cpus(hwloc_bitmap_alloc(),
                                                                           hwloc_bitmap_free);
  std::vector<CoreKind> kinds;
  int efficiency = 0;
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  while (&hwloc_cpukinds_get_info != nullptr &&
         hwloc_cpukinds_get_info(topology, kinds.size(), cpus.get(), &efficiency, &count, &infos,
                                 0) == 0) {
    CoreKind kind{.cpus = cpus_in(cpus.get()), .type = "", .efficiency = std::max(0, efficiency)};
    for (const auto& [name, value] : std::span(infos, count))
      if (name == std::string_view("CoreType"))
        kind.type = value;
      else if (name == std::string_view("LinuxCapacity"))
        kind.capacity = parse_number(value).value_or(0);
      else if (name == std::string_view("FrequencyMaxMHz"))
        kind.megahertz = parse_number(value).value_or(0);
    kinds.push_back(std::move(kind));
  }
  return kinds;
}

uint64_t bandwidth_of(hwloc_topology_t topology, hwloc_obj_t node) {
  hwloc_location from{HWLOC_LOCATION_TYPE_CPUSET, {node->cpuset}};
  hwloc_uint64_t value = 0;
  const bool known =
      &hwloc_memattr_get_value != nullptr &&
      hwloc_memattr_get_value(topology, HWLOC_MEMATTR_ID_BANDWIDTH, node, &from, 0, &value) == 0;
  return known ? value : 0;
}

#else

std::vector<CoreKind> read_kinds_of_core(hwloc_topology_t /*topology*/) {
  return {};
}

uint64_t bandwidth_of(hwloc_topology_t /*topology*/, hwloc_obj_t /*node*/) {
  return 0;
}

#endif

} // namespace gpubind
