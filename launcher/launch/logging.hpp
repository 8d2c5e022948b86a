// The command's part in --log and --report. The shim does the rest.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// What the shim must know of a process to judge it, and to name it in the log.
class LogFields {
public:
  LogFields(const Invocation& call, const Target& target, const Decision& decision);

  // The record then points into this object.
  void add_to(Record& record) const;

private:
  bool report_;
  std::string log_, job_, step_, user_, due_, taken_, quota_;
  int gpu_count_ = 0;
  bool near_enough_ = false;
};

// Says why a log or a report that the flags ask for will be missing.
void check_logging(const Invocation& call, Remarks& remarks);

// Writes a new rank's first line. `bound` is the environment that it starts with.
void log_start(const Invocation& call, const Target& target, const Environment& bound);

} // namespace gpubind
