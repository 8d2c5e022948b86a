#include "tools/checks/run_probe.hpp"

#include "common/record.hpp"
#include "launch/preload.hpp"
#include "os/tools_helper.hpp"

#include <cstring>
#include <unistd.h>

namespace gpubind::checks {
namespace {

// Says why a child did not finish its work.
std::string describe_failure(const ChildResult& result, std::chrono::seconds limit, Blame blame) {
  std::string no_answer = cat("no answer in ", limit.count(), " s");
  const std::string signal = result.signal != 0 ? cat(" (", strsignal(result.signal), ")") : "";
  std::string error = result.last_error();
  if (blame == Blame::nobody) {
    if (result.timed_out)
      return no_answer;
    if (result.signal != 0)
      return cat("a crash", signal);
    return error.empty() ? cat("exit status ", result.exit_status) : error;
  }
  if (result.timed_out)
    return cat("the driver hangs: ", no_answer,
               "; look for Xid lines in dmesg and reboot the node");
  // The probe reports its own errors with this status. Any other exit was the driver's doing.
  if (result.exit_status == exit_failure && !error.empty())
    return error;
  return cat("the driver crashes", signal, "; reinstall it, and look for Xid lines in dmesg");
}

} // namespace

Output run_job(const Strings& command, const Environment& environment, std::chrono::seconds limit,
               Blame blame) {
  const ChildResult result =
      run_child({.command = command, .environment = environment, .own_group = true}, limit);
  const std::vector<std::string_view> lines = split(result.output, '\n');
  return {.lines = {lines.begin(), lines.end()},
          .problem = result.succeeded() ? "" : describe_failure(result, limit, blame),
          .timed_out = result.timed_out};
}

Output run_probe(const Strings& prefix, const Strings& steps, const Environment& environment,
                 std::chrono::seconds limit, Blame blame) {
  Output output = run_job(prefix + helper_command({"probe"}) + steps, environment, limit, blame);
  // A library may have ended the probe in the middle of a step, by calling exit(0).
  if (output.problem.empty() && output.lines.size() != steps.size())
    output.problem = describe_failure({}, limit, blame);
  return output;
}

Output probe_driver(const Strings& steps, std::chrono::seconds limit) {
  Environment environment(environ);
  drop_shim(environment);
  environment.set(disable_variable, "1");     // in case /etc/ld.so.preload names the shim
  environment.set("CUDA_CACHE_DISABLE", "1"); // or else CUDA writes to ~/.nv
  Output output =
      run_probe({}, Strings{"drop-privileges"} + steps, environment, limit, Blame::driver);
  // The caller expects the answers to its own steps only.
  if (!output.lines.empty())
    output.lines.erase(output.lines.begin());
  return output;
}

std::vector<CudaGpu> parse_cuda_gpus(std::string_view answer) {
  std::vector<CudaGpu> gpus;
  for (std::string_view entry : split(answer, ','))
    if (const auto address = PciAddress::parse(take_field(entry, ' ')))
      gpus.push_back({*address, ComputeMode{parse_number(entry).value_or(0)}});
  return gpus;
}

Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

} // namespace gpubind::checks
