// Moves the pages of another process between NUMA nodes, with libnuma.
#pragma once

#include "common/index_set.hpp"
#include "tools/inspect/memory_map.hpp"

#include <functional>

namespace gpubind {

// The bytes of the region that lie on `nodes`.
uint64_t bytes_on(const Region& region, const NodeSet& nodes);

struct PagesMoved {
  uint64_t bytes = 0;
  uint64_t stuck_bytes = 0;
  std::string problem = {}; // if not empty, why the work ended early
};

// Moves what the regions have on `from`, spread over `to`. `progress` gets the bytes tried so far.
PagesMoved move_pages(pid_t pid, const std::vector<Region>& regions, const NodeSet& from,
                      const NodeSet& to, const std::function<void(uint64_t)>& progress);

} // namespace gpubind
