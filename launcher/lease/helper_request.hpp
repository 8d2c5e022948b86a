// What a rank asks of its lease helper, and the text in which the request is sent.
#pragma once

#include "lease/choice.hpp"

namespace gpubind {

struct HelperRequest {
  GpuDemand demand;
  bool wait = false;    // queue if too few GPUs are idle
  int wait_timeout = 0; // in seconds; 0 means no limit
  int grace = 0;        // --lease-grace, in seconds
  size_t ranks = 1;     // how many ranks will ask for this lease; 0 if that is not known
  pid_t launcher = 0;   // the process that starts those ranks; 0 if it is not known
  // When the job first asked, as `now` gives it, or 0 for a new request. A program whose wait was
  // interrupted by a signal sets this when it asks again, and so keeps its position in the queue.
  int64_t asked_at = 0;
  // The advice in the error message for a job that does not wait and finds too few GPUs.
  std::string cure = {};
};

// The text includes the machine, so that the helper does not have to discover the hardware.
std::string write_helper_request(const HelperRequest& request);

// Fills in `machine`, which the returned request points into. Fails if the text is malformed.
HelperRequest read_helper_request(std::string_view text, Machine& machine);

} // namespace gpubind
