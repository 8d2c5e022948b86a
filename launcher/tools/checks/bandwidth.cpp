// The checks of `gpubind bandwidth`, which measure what placement and peer access are worth on this
// node. The copies themselves are timed in the probe, by probe_bandwidth.cpp.

#include "tools/checks/checks.hpp"
#include "tools/checks/run_probe.hpp"

namespace gpubind::checks {
namespace {

// Returns the answer to the last of the steps. An empty answer is returned as an empty string.
std::string take_measurement(const Node& node, const Strings& steps) {
  const Output output = probe_driver(steps, node.limit);
  if (!output.problem.empty())
    fail(output.problem);
  return output.lines.back() == probe::empty_answer ? "" : output.lines.back();
}

bool is_near_numa_node(const Machine& machine, std::string_view address, int numa_node) {
  return std::ranges::any_of(machine.gpus, [&](const Gpu& gpu) {
    return cat(gpu.pci.address) == address && machine.nodes_of(gpu.pci.near).has(numa_node);
  });
}

} // namespace

// Gives a row for each GPU and each NUMA node on which the job has both CPUs and memory.
Outcomes measure_host_copies(const Node& node) {
  const Machine& machine = *node.machine;
  const Job& job = *node.job;
  const NodeSet with_cpus = machine.nodes_of(job.cpus);
  const NodeSet usable = with_cpus & job.memory.nodes.value_or(with_cpus);
  std::vector<Strings> rows;
  for (const int numa_node : usable) {
    const CpuSet cpus = machine.cpus_of_node(numa_node) & job.cpus;
    const std::string answer = take_measurement(
        node, {cat("bind-cpus:", cpus), cat("bind-memory:", numa_node), "time-host-copies"});
    for (std::string_view entry : split(answer, ',')) {
      const std::string_view gpu = take_field(entry, ' ');
      const std::string_view to_gpu = take_field(entry, ' ');
      const char* place = is_near_numa_node(machine, gpu, numa_node) ? "near" : "far";
      rows.push_back({cat(gpu), cat(numa_node), place, cat(to_gpu), cat(entry)});
    }
  }
  std::ranges::stable_sort(rows, {}, [](const Strings& row) { return row[0]; });
  rows.insert(rows.begin(), {"GPU", "NUMA", "PLACE", "TO GPU (GB/s)", "FROM GPU (GB/s)"});
  return {{Status::ok, "", rows}};
}

// Has no outcome unless the first two GPUs can be peers.
Outcomes measure_peer_access(const Node& node) {
  const std::string answer = take_measurement(node, {"time-peer-access"});
  if (answer.empty())
    return {};
  const std::vector<std::string_view> values = split(answer, ' ');
  const std::vector<Strings> rows{{"PEER ACCESS", "RESULT"},
                                  {"GPU 0 to 1, staged", cat(values.at(0), " GB/s")},
                                  {"GPU 0 to 1, direct", cat(values.at(1), " GB/s")},
                                  {"enabling one pair", cat(values.at(2), " ms")},
                                  {"enabling all pairs", cat(values.at(3), " ms")}};
  return {{Status::ok, "", rows}};
}

} // namespace gpubind::checks
