// Starts the probe for a check, and collects its answers. A check never loads CUDA itself, because
// a broken driver may hang or crash the process that calls it. probe.hpp describes the probe.
#pragma once

#include "os/child.hpp"
#include "tools/checks/node.hpp"
#include "tools/checks/probe.hpp"

namespace gpubind::checks {

// Who is blamed in the message if a child hangs or crashes. In `doctor` and `bandwidth` that can
// only be the driver. In the selftest it may as well be gpubind or a framework.
enum class Blame { driver, nobody };

struct Output {
  // What the child wrote to stdout. The probe writes a line for each step that it has finished.
  Strings lines;

  // Why the child failed. It is empty if the child succeeded.
  std::string problem;

  bool timed_out = false;
};

// Runs a command to its end. If it is still running at the time limit, it is killed, together with
// any process that it has started.
Output run_job(const Strings& command, const Environment& environment, std::chrono::seconds limit,
               Blame blame);

// Runs the probe behind the words of `prefix`, such as `gpubind --`. If the output has no problem,
// it has exactly one line for each step.
Output run_probe(const Strings& prefix, const Strings& steps, const Environment& environment,
                 std::chrono::seconds limit, Blame blame);

// Runs the probe for `doctor` and `bandwidth`. It gets the user's variables, so that it sees the
// GPUs that the job sees. But it runs without the shim, and it cannot change the node.
Output probe_driver(const Strings& steps, std::chrono::seconds limit);

// Reads the answer to the step `gpus`.
std::vector<CudaGpu> parse_cuda_gpus(std::string_view answer);

// Joins two lists of steps or of arguments.
Strings operator+(Strings first, const Strings& second);

} // namespace gpubind::checks
