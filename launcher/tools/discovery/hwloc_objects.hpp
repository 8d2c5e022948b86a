// Turns a topology that hwloc has loaded into our Machine.
#pragma once

#include "tools/discovery/kinds.hpp"

#include <hwloc.h>

namespace gpubind {

// Reads the cores, the NUMA nodes with their distances, and the PCI devices.
Machine read_objects(hwloc_topology_t topology);

// Adds the NVLink, xGMI and Xe Link connections that hwloc's plugins have recorded.
void read_links(Machine& machine, hwloc_topology_t topology);

CpuSet cpus_in(hwloc_const_cpuset_t cpuset);

// Returns the name of the first processor, or nothing if the topology does not tell.
std::string_view processor_model(hwloc_topology_t topology);

// Returns the groups of CPUs that hwloc finds alike. There are none before hwloc 2.4.
std::vector<CoreKind> read_kinds_of_core(hwloc_topology_t topology);

// Returns the bandwidth of a NUMA node as its own CPUs see it. That is 0 if the firmware does not
// tell, and before hwloc 2.4.
uint64_t bandwidth_of(hwloc_topology_t topology, hwloc_obj_t node);

} // namespace gpubind
