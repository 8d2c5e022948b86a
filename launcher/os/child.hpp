// Runs work in a child process, so that a library which crashes, hangs or starts threads does so
// out of the way of the program that gpubind is about to become.
#pragma once

#include "planner/environment.hpp"

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gpubind {

struct ChildResult {
  enum class End { finished, crashed, timed_out };
  End end = End::crashed;
  int signal = 0;     // of a crash, where known
  std::string output; // all that the work sent before it ended
  std::string error;  // the text of the exception that it threw, if any
};

using Send = std::function<void(std::string_view)>;

// The child's stdout and stderr are discarded.
ChildResult run_in_child(const std::function<void(const Send&)>& work,
                         std::chrono::milliseconds limit);

// What a program prints; empty if it takes too long. `words[0]` is its path.
std::string read_output(std::vector<std::string> words, const Environment& environment,
                        std::chrono::milliseconds limit);

// Points the standard descriptors at /dev/null and closes all others but those in `keep`.
void detach_descriptors(const std::vector<int>& keep);

} // namespace gpubind
