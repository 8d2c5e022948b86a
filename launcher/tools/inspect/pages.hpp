// Moves the pages of another process between NUMA nodes, with libnuma.
#pragma once

#include "common/index_set.hpp"
#include "tools/inspect/memory_map.hpp"

#include <functional>

namespace gpubind {

// Returns how many bytes of the region lie on `nodes`.
uint64_t bytes_on(const Region& region, const NodeSet& nodes);

struct PagesMoved {
  uint64_t bytes = 0;
  uint64_t stuck_bytes = 0; // that the kernel would not move
  std::string problem = {}; // why the work ended early, or empty if it did not
};

// Moves the regions' pages that lie on the nodes `from`, and spreads them over the nodes `to`.
// After each batch it calls `progress` with the number of bytes that it has tried to move so far.
PagesMoved move_pages(pid_t pid, const std::vector<Region>& regions, const NodeSet& from,
                      const NodeSet& to, const std::function<void(uint64_t)>& progress);

} // namespace gpubind
