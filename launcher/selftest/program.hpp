// Runs another program to its end, or to a time limit.
#pragma once

#include "planner/environment.hpp"

#include <chrono>

namespace gpubind::selftest {

using Words = std::vector<std::string>;

struct Ending {
  Words lines;           // of its stdout
  std::string complaint; // empty if it exited with 0; otherwise how it ended, and its last words
  bool timed_out = false;
};

Ending run_program(Words command, const Environment& environment, std::chrono::seconds limit);

} // namespace gpubind::selftest
