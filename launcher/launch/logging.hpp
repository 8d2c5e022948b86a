// The command's part in --log and --report. It checks the options, writes the log's `start` line,
// and passes on what the shim needs in order to write the other lines and the report.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// The fields of the record that the shim needs to judge a process, and to name it in the log.
class LogFields {
public:
  LogFields(const Invocation& call, const Target& target, const Decision& decision);

  // The record holds views of the strings in this object, so this object must outlive it.
  void add_to(Record& record) const;

private:
  bool report_;
  std::string log_, job_, step_, user_, expected_gpu_, taken_gpus_, quota_;
  int gpu_count_ = 0;
  bool is_on_gpus_socket_ = false;
};

// Adds a note if the log or the report that a flag asks for will not be written. Throws an Error if
// --log names a program, as it does when the user forgets the file in `gpubind --log ./train.sh`.
void check_logging(const Invocation& call, Remarks& remarks);

// Writes the `start` line of a new rank, and does nothing for any other process. `bound` is the
// environment with which the rank's program will start.
void log_start(const Invocation& call, const Target& target, const Environment& bound);

} // namespace gpubind
