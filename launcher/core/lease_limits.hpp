// What the options for leases and the leases themselves must agree on.
#pragma once

namespace gpubind {

// A job that wants a GPU alone looks for this many sharers, so it can never be raised.
constexpr int max_jobs_per_gpu = 64;

} // namespace gpubind
