// Runs the job of a comparison, collects its output, and ends it if the user gives up.
#pragma once

#include "os/child.hpp"
#include "os/files.hpp"

namespace gpubind {

struct Run {
  double seconds = 0;
  std::string output;      // the end of what the job wrote to stdout and stderr
  std::string failure;     // how the job ended, or empty if it exited with 0
  bool was_paused = false; // by Ctrl-Z, which makes its time meaningless
};

// Once a Runner has been made, signals such as Ctrl-C do not end this process, so that it can still
// report the runs so far. `interruption` tells whether such a signal has come. Writing to a closed
// pipe does not end the process either.
class Runner {
public:
  Runner();

  // Runs `command`, which starts with the path of `gpubind`, to its end. The job gets a process
  // group of its own, so that all of it can be ended. If stdin is a file, each run reads that file
  // from the same position. Otherwise the job gets no input.
  Run run(const std::vector<std::string>& command, const Environment& environment);

  // Returns the number of the signal that has interrupted the comparison, or 0.
  [[nodiscard]] int interruption() const { return interruption_; }

private:
  [[nodiscard]] Child start(const std::vector<std::string>& command, const Environment& environment,
                            int output) const;
  void watch(Child& job, int pipe, Run& run);
  bool take_signals();
  void end_job(Child& job, int pipe, std::string& output);

  sigset_t inherited_mask_{};
  Descriptor signals_;
  off_t input_start_; // negative unless stdin is a file
  int interruption_ = 0;
  bool pause_requested_ = false;
};

} // namespace gpubind
