// Where a Machine comes from: this node, a topology file or the built-in example.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

constexpr std::string_view example_topology = "example";

struct MachineSource {
  std::string topology;        // empty: this node
  std::string cache_directory; // empty: no cache
  std::string root;            // in front of the paths of devices and drivers
  bool ask_drivers = true;     // false: the file describes some other node
  bool with_nic_ports = true;
  std::string nccl_file = {}; // the value of NCCL_TOPO_FILE
};

Machine load_machine(const MachineSource& source);

// Fills `machine.links` from the running drivers unless it has some, and changes nothing else:
// pointers into the machine stay valid. NVIDIA's are known only to NVML, which can take a second to
// start, so they are cached, and a launch asks only if its plan depends on them.
void load_links(Machine& machine, const MachineSource& source);

} // namespace gpubind
