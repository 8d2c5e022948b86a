// The value of --cpus: CPU lists and likwid's domains, joined with `@`.
#pragma once

#include "planner/text.hpp"

namespace gpubind {

struct CpuTerm {
  enum class Domain { os_indexes, node, socket, memory, cache, gpu };
  Domain domain = Domain::os_indexes;
  std::optional<int> number; // of the domain; `G` without one is the rank's own GPU
  CpuSet indexes;            // within the domain; empty: all of it
  std::string text;

  [[nodiscard]] bool is_per_rank() const { return domain == Domain::gpu && !number; }
};

// A list, or a hexadecimal mask as taskset, hwloc or the kernel prints one.
CpuSet parse_cpu_list(std::string_view text);

std::vector<CpuTerm> parse_cpu_expression(std::string_view text);

} // namespace gpubind
