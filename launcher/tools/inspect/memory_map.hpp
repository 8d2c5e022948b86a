// Where the memory of a running process lies, from /proc/PID/numa_maps.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <sys/types.h>
#include <vector>

namespace gpubind {

struct Region {
  uintptr_t start = 0;
  uint64_t page_size = 0;
  std::string policy = {}; // as in `default`, `prefer:1` or `bind:0-1`
  std::map<int, uint64_t> kibibytes_on_node = {};
};

std::string read_numa_maps(pid_t pid);

// The process's anonymous memory. The pages of files are left out: they lie wherever they were
// first read, by anyone.
std::vector<Region> parse_regions(std::string_view text);

// The kibibytes that those regions have on each node.
std::map<int, uint64_t> parse_numa_maps(std::string_view text);

} // namespace gpubind
