// What a job asks of its lease helper.
#pragma once

#include "lease/choice.hpp"

namespace gpubind {

struct Order {
  Wanted wanted;
  bool wait = false;
  int wait_timeout = 0;  // seconds; 0: none
  int grace = 0;         // seconds
  size_t ranks = 1;      // how many will come for the answer; 0: not known
  pid_t launcher = 0;    // starts them; 0: not known
  int64_t asked_at = 0;  // if not 0, it has waited since then already
  std::string cure = {}; // for a job that does not wait and finds too few GPUs
};

std::string write_order(const Order& order);

// The order points into `machine`, which this fills in. Fails if the text is malformed.
Order read_order(std::string_view text, Machine& machine);

} // namespace gpubind
