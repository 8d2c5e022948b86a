// Loads a Machine, from this node, from a topology file or from the built-in example.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

constexpr std::string_view example_topology = "example";

struct MachineSource {
  std::string topology;        // a file of hwloc XML, or `example`; empty for this node
  std::string cache_directory; // empty if no cache is to be used

  // This is put in front of the paths of devices and drivers. Tests point it at a made-up node.
  std::string root;

  // False if the topology describes another node, so that this node's drivers know nothing of it.
  bool ask_drivers = true;
  bool with_nic_ports = true;
  std::string nccl_file = {}; // the value of NCCL_TOPO_FILE
};

Machine load_machine(const MachineSource& source);

// Asks the drivers which GPUs are linked, unless `machine.links` is filled in already. Nothing else
// in the machine changes, so pointers into it stay valid.
//
// Only NVML knows the links of NVIDIA's GPUs, and it can take a second to start. So its answer is
// cached, and a launch calls this function only if its plan depends on the links.
void load_links(Machine& machine, const MachineSource& source);

} // namespace gpubind
