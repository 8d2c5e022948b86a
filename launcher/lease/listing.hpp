// The leases and the queue of this node, for `gpubind status`.
#pragma once

#include "lease/names.hpp"

namespace gpubind {

struct LeaseListing {
  LeaseEntry entry;
  std::string user = {}; // empty if unknown, as is the name
  std::string name = {}; // of the process
  std::vector<GrantedGpu> gpus = {};
};

std::vector<LeaseListing> list_leases(const Machine& machine);

} // namespace gpubind
