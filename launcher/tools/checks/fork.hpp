#pragma once

#include "os/child.hpp"

namespace gpubind {

struct ForkResult {
  enum class End { finished, crashed, timed_out };
  End end = End::crashed;
  int signal = 0;
  std::string output;
  std::string error;
};

using Send = std::function<void(std::string_view)>;

ForkResult run_in_child(const std::function<void(const Send&)>& work,
                        std::chrono::milliseconds limit);

} // namespace gpubind
