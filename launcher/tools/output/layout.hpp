// A plan arranged by NUMA domain: what the terminal picture and the SVG both draw.
#pragma once

#include "planner/machine.hpp"
#include "planner/plan.hpp"

namespace gpubind {

struct CoreCell {
  enum class Use { rank, several, idle, outside };
  Use use = Use::idle;
  int rank = 0;
  bool starts_cache = false; // the first core of another L3

  [[nodiscard]] std::string label() const;
};

struct DeviceLine {
  std::string name; // `GPU 3`, `NIC mlx5_0`
  std::string address;
  std::string use; // `ranks 0-1`, `idle`, `down`
  std::optional<int> first_rank;
};

struct DomainLayout {
  std::string title;
  std::string cpus;
  std::vector<CoreCell> cores;
  std::vector<DeviceLine> devices;
};

std::vector<DomainLayout> lay_out(const Machine& machine, const Job& job, const Plan& plan);

// As in `4 ranks, 4 GPUs, 16 cores; view own, memory prefer`.
std::string summarise(const Machine& machine, const Plan& plan);

// Explains the marks that the layout uses.
std::string legend_for(const std::vector<DomainLayout>& domains);

// A line for each kind and speed of link, as in `NVLink, 50 GB/s: GPUs 0-3; 4-7; 0,4`. Each group
// is of GPUs that are all linked to each other.
std::vector<std::string> describe_links(const Machine& machine);

} // namespace gpubind
