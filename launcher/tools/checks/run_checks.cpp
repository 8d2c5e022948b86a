#include "tools/checks/run_checks.hpp"

#include <csignal>
#include <future>

namespace gpubind::checks {
namespace {

Outcomes outcomes_of(const Check& check, Node& node) try {
  // With less time than this, a check would time out on a healthy node and be reported as failed.
  constexpr std::chrono::seconds shortest_try{5};
  if (check.applies != nullptr && !check.applies(node))
    return {};
  if (node.gpus.empty() && check.gpus_needed > 0)
    return {skipped("it needs a GPU that CUDA can use")};
  if (node.gpus.size() < check.gpus_needed)
    return {skipped("it needs ", check.gpus_needed, " GPUs, and this job has ", node.gpus.size())};
  if (node.time_left() < shortest_try)
    return {skipped("the time is up; raise --timeout")};
  return check.run(node);
} catch (const std::exception& error) {
  return {failed(error.what())};
}

// A GPU in exclusive mode takes only one process at a time. Slow checks must then take turns.
std::launch policy_for_slow_checks(const Node& node) {
  const bool all_shared = std::ranges::all_of(
      node.gpus, [](const CudaGpu& gpu) { return gpu.mode == ComputeMode::shared; });
  return all_shared ? std::launch::async : std::launch::deferred;
}

} // namespace

std::vector<Result> run_checks(Command command, Node node,
                               const std::function<void(const Result&)>& show) {
  // If we have inherited an ignored SIGCHLD, each `run_child` ignores the signal again when it
  // returns. The kernel would then discard the exit statuses that other threads still wait for.
  std::signal(SIGCHLD, SIG_DFL);

  std::vector<Result> results;
  const auto report = [&](std::string_view name, const Outcomes& outcomes) {
    for (const Outcome& outcome : outcomes) {
      results.push_back({name, outcome});
      if (show)
        show(results.back());
    }
  };
  for (const Check& check : all_checks())
    if (check.command == command && !check.slow)
      report(check.name, outcomes_of(check, node));

  std::vector<std::pair<std::string_view, std::future<Outcomes>>> slow;
  for (const Check& check : all_checks())
    if (check.command == command && check.slow)
      slow.emplace_back(check.name, std::async(policy_for_slow_checks(node), outcomes_of,
                                               std::cref(check), std::ref(node)));
  for (auto& [name, outcomes] : slow)
    report(name, outcomes.get());
  return results;
}

size_t count_with_status(const std::vector<Result>& results, Status status) {
  return std::ranges::count(results, status,
                            [](const Result& result) { return result.outcome.status; });
}

} // namespace gpubind::checks
