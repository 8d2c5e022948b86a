// How a job's ranks find their keeper: the first to come starts it, and the others join.
#pragma once

#include "lease/order.hpp"

namespace gpubind {

struct Lease {
  std::vector<size_t> chosen; // positions among the order's candidates
  std::string nvml_problem;
};

// Returns once the job has its GPUs, with `process` tagged as one of the job, or fails. Ranks meet
// if they give the same `job`; one with nothing is a job by itself.
Lease ask_keeper(const Order& order, std::optional<uint64_t> job, int rank, pid_t process);

} // namespace gpubind
