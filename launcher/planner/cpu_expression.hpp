// Parses the value of --cpus. It is one or more terms joined with `@`. A term is a list of CPUs, or
// a domain in the notation of likwid-pin, as in `S0:0-3@S1:0-3`.
#pragma once

#include "planner/text.hpp"

namespace gpubind {

struct CpuTerm {
  enum class Domain { os_indexes, node, socket, memory, cache, gpu };
  // `os_indexes` is a plain list of the kernel's CPU numbers. The others are N, S, M, C and G.
  Domain domain = Domain::os_indexes;
  // The number of the domain, such as the 1 in `S1`. A `G` with no number means the rank's own GPU.
  std::optional<int> number;
  // The positions within the domain, such as 0-3 in `S1:0-3`. An empty set means the whole domain.
  CpuSet indexes;
  // The term as the user wrote it, for messages.
  std::string text;

  [[nodiscard]] bool is_per_rank() const { return domain == Domain::gpu && !number; }
};

// Parses a list such as `0-3,8`, or a hexadecimal mask as taskset, hwloc or the kernel prints it.
CpuSet parse_cpu_list(std::string_view text);

std::vector<CpuTerm> parse_cpu_expression(std::string_view text);

} // namespace gpubind
