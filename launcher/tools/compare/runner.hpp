// Runs the job once, and ends it if the user gives up.
#pragma once

#include "os/files.hpp"
#include "planner/environment.hpp"

#include <csignal>

namespace gpubind {

struct Run {
  double seconds = 0;
  std::string output;  // the end of its stdout and stderr
  std::string failure; // how it ended, unless with status 0
  bool was_paused = false;
};

// While one exists, Ctrl-C and its like do not end this process: `interruption` tells of them. Nor
// does a closed pipe.
class Runner {
public:
  Runner();

  // The job gets a process group of its own, so that all of it can be ended. If stdin is a file,
  // each run reads it anew; otherwise the job has no input.
  Run run(const std::vector<std::string>& command, const Environment& environment);

  // The signal's number, or 0.
  [[nodiscard]] int interruption() const { return interruption_; }

private:
  [[nodiscard]] pid_t start(const std::vector<std::string>& command, const Environment& environment,
                            int output) const;
  int watch(pid_t job, int pipe, Run& run);
  bool take_signals();
  void end_job(pid_t job, int pipe, std::string& output);

  sigset_t inherited_mask_{};
  Descriptor signals_;
  off_t input_start_; // negative unless stdin is a file
  int interruption_ = 0;
  bool pauses_ = false;
};

} // namespace gpubind
