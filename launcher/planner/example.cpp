// The made-up node of `--topology example`. It has two traps that real nodes often have: the CPU
// numbers alternate between the sockets, and the first GPUs are attached to the second socket.

#include "planner/machine.hpp"

namespace gpubind {

Machine example_machine() {
  constexpr int cores_per_socket = 8;
  Machine machine;
  machine.nodes = {{0, {10, 21}}, {1, {21, 10}}};
  for (int socket = 0; socket < 2; ++socket)
    for (int core = 0; core < cores_per_socket; ++core) {
      const int cpu = 2 * core + socket;
      machine.cores.push_back(
          {{cpu, cpu + 2 * cores_per_socket}, socket, 2 * socket + core / 4, socket});
    }
  for (const int socket : {1, 0}) {
    const unsigned bus = socket == 1 ? 0x10 : 0x80;
    const auto device = [&](unsigned offset, unsigned vendor, unsigned model, unsigned class_id) {
      return PciDevice{
          {0, bus + offset, 0, 0}, vendor, model, class_id, machine.cpus_of_node(socket),
          cat("root", socket)};
    };
    for (const unsigned offset : {1U, 2U})
      machine.gpus.push_back({find_vendor("nvidia"), device(offset, 0x10de, 0x2330, 0x0302)});
    machine.nics.push_back(
        {device(3, 0x15b3, 0x1021, 0x0207), Fabric::verbs, cat("mlx5_", 1 - socket)});
  }
  machine.arrange();
  return machine;
}

} // namespace gpubind
