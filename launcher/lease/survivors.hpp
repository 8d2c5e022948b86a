// The processes of a job that outlive its command, and how long they keep its lease.
#pragma once

#include "lease/order.hpp"

namespace gpubind {

class Survivors {
public:
  // Made when the command has ended. `leased` are positions among the order's candidates.
  Survivors(const Order& order, std::vector<size_t> leased, JobTag tag)
      : order_(order), leased_(std::move(leased)), tag_(tag) {}

  // One of them, or 0 if none is left or none has used a leased GPU for the grace period.
  pid_t keep_lease();

private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool use_gpu() const;

  const Order& order_;
  std::vector<size_t> leased_;
  JobTag tag_;
  pid_t known_ = 0;
  Clock::time_point used_ = Clock::now();
  Clock::time_point looked_ = used_;
};

} // namespace gpubind
