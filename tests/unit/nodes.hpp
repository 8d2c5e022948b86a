// Made-up machines and jobs, and short ways to read a plan.
#pragma once

#include "job/read.hpp"
#include "job/visible.hpp"
#include "options/settings.hpp"
#include "planner/lists.hpp"
#include "planner/plan.hpp"
#include "tools/plan/planned_job.hpp"

#include <catch2/catch.hpp>

namespace gpubind::test {

using Texts = std::vector<std::string>;

struct Shape {
  int nodes = 2;
  int cores = 8; // on each node
  int threads = 1;
  std::vector<int> gpu_nodes = {0, 0, 1, 1}; // in PCI order; -1 for no locality
  std::string_view vendor = "nvidia";
  int cores_per_cache = 4;
};

// Core c of the machine has CPUs c, c + cores, and so on. Two nodes make a socket.
inline Machine make_machine(const Shape& shape = {}) {
  Machine machine;
  const int total = shape.nodes * shape.cores;
  for (int node = 0; node < shape.nodes; ++node)
    machine.nodes.push_back({node, {}});
  for (int core = 0; core < total; ++core) {
    const int node = core / shape.cores;
    machine.cores.push_back({{},
                             shape.nodes > 2 ? node / 2 : node,
                             node * 100 + core % shape.cores / shape.cores_per_cache,
                             node});
    for (int thread = 0; thread < shape.threads; ++thread)
      machine.cores.back().cpus.push_back(core + thread * total);
  }
  const Vendor* vendor = find_vendor(shape.vendor);
  for (const int node : shape.gpu_nodes) {
    const auto bus = static_cast<unsigned>(0x10 + machine.gpus.size());
    machine.gpus.push_back(
        {vendor,
         {{0, bus, 0, 0}, vendor->pci_vendor, 1, 0x0302, machine.cpus_of_node(node), ""},
         0,
         -1,
         cat("GPU-ab", to_hex(bus, 2), "cdef-0000")});
  }
  machine.arrange();
  return machine;
}

// From `NAME=value NAME=value`.
inline Environment environment_of(std::string_view text) {
  Environment environment;
  for (std::string_view entry : split(text, ' ')) {
    const std::string_view name = take_field(entry, '=');
    environment.set(name, entry);
  }
  return environment;
}

// `gpubind plan` on a saved machine, with flags written as `name=value name`.
inline Invocation plan_call(std::string_view flags, Environment environment = {}, int ranks = 0) {
  const std::vector<std::string_view> given = split(flags, ' ');
  std::vector<std::string> words{given.begin(), given.end()};
  words.emplace_back("topology=made-up");
  if (ranks > 0)
    words.push_back(cat("ranks=", ranks));
  environment.set("GPUBIND_SITE_CONFIG", "/dev/null");
  return {parse_options(words, Command::plan), std::move(environment)};
}

inline Request request_of(std::string_view flags) {
  return plan_call(flags).request;
}

// The job that `gpubind plan` reads.
inline Job job_for(const Machine& machine, Environment environment, int ranks,
                   std::string_view flags = "") {
  return read_planned_job(plan_call(flags, std::move(environment), ranks), machine).job;
}

struct Ask {
  int ranks = 0;
  std::string_view flags = {};
  std::string_view variables = {};
  std::string_view cpus = {}; // empty: the whole machine
};

inline Plan plan_for(const Machine& machine, const Ask& ask) {
  const Request request = request_of(ask.flags);
  Job job = job_for(machine, environment_of(ask.variables), ask.ranks, ask.flags);
  if (!ask.cpus.empty())
    job.cpus = parse_set<CpuSet>(ask.cpus);
  return place(machine, job, request);
}

inline Texts cpus_of(const Plan& plan) {
  Texts texts;
  for (const Placement& rank : plan.ranks)
    texts.push_back(cat(rank.cpus));
  return texts;
}

inline Texts gpus_of(const Plan& plan) {
  Texts texts;
  for (const Placement& rank : plan.ranks)
    texts.push_back(join(rank.gpus, ",", [](const GrantedGpu& g) {
      return g.gpu != nullptr ? cat(g.gpu->index) : "?";
    }));
  return texts;
}

inline Texts variable_of(const Plan& plan, std::string_view name) {
  Texts texts;
  for (const Placement& rank : plan.ranks) {
    const auto found = std::ranges::find(rank.variables, name, &Assignment::name);
    texts.push_back(found == rank.variables.end() ? "unset" : found->value);
  }
  return texts;
}

inline std::string warnings_of(const Plan& plan) {
  Remarks remarks = plan.remarks;
  for (const Placement& rank : plan.ranks)
    remarks.add_all(rank.remarks);
  return join(remarks, "",
              [](const Remark& r) { return r.severity == Severity::reason ? "" : r.text + "\n"; });
}

} // namespace gpubind::test
