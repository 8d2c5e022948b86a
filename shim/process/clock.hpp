// Monotonic time, in nanoseconds.
#pragma once

#include <cstdint>
#include <ctime>

namespace gpubind {

constexpr int64_t millisecond = 1'000'000;
constexpr int64_t second = 1000 * millisecond;

inline int64_t now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * second + time.tv_nsec;
}

} // namespace gpubind
