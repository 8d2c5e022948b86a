// The selftest's checks of PyTorch, JAX, CuPy and Numba. Each runs a job from frameworks.py twice,
// first without the shim and then with it, and compares what the two runs print.

#include "os/installed.hpp"
#include "tools/checks/checks.hpp"
#include "tools/checks/selftest_jobs.hpp"

namespace gpubind::checks {

Outcomes check_framework(const Node& node, const std::string& name) {
  const Strings command{"python3", private_file("frameworks.py"), name};
  const auto value = [](const Output& output, std::string_view key) {
    return std::string(value_after(join(output.lines, "\n"), key));
  };

  // If the job fails even without the shim, the framework is missing or broken. That is no fault of
  // gpubind's.
  const Output without_shim =
      run_with_gpubind(node, last_rank_flags(node, {"--no-shim", "--view", "own"}), command);
  if (without_shim.timed_out)
    return {skipped("it is too slow here; raise --timeout")};
  if (!without_shim.problem.empty())
    return {skipped(without_shim.problem)};

  // PyTorch and CuPy use the current device, which the shim makes the rank's GPU. JAX and Numba ask
  // for device 0 by its number, so they get the right GPU only if the rank sees no other.
  const bool asks_for_device_0 = name == "jax" || name == "numba";
  const Output with_shim = run_with_gpubind(
      node, last_rank_flags(node, {"--view", asks_for_device_0 ? "own" : "all"}), command);
  if (!with_shim.problem.empty())
    return {failed("it works without the shim, but not with it: ", with_shim.problem)};
  expect("the GPU of its arrays", value(with_shim, "gpu:"), value(with_shim, "planned:"));
  expect("the list of results", value(with_shim, "results:"), value(without_shim, "results:"));
  return {passed(value(with_shim, "version:"),
                 " gives the same results on the planned GPU: ", value(with_shim, "covers:"))};
}

} // namespace gpubind::checks
