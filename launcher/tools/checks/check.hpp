// What a check works with. Each one starts small jobs as a user would, through the `gpubind`
// command, and compares what they saw with what was planned.
#pragma once

#include "planner/error.hpp"
#include "tools/checks/fork.hpp"

namespace gpubind::selftest {

using Words = std::vector<std::string>;

struct Ending {
  Words lines;
  std::string complaint;
  bool timed_out = false;
};

Ending run_program(const Words& command, const Environment& environment,
                   std::chrono::seconds limit);

enum class Status { ok, skipped, fail };

constexpr std::string_view words_of(Status /*unused*/) {
  return "ok|skipped|fail";
}

struct Outcome {
  Status status;
  std::string detail;
};

template <class... Parts>
Outcome passed(const Parts&... parts) {
  return {Status::ok, cat(parts...)};
}

template <class... Parts>
Outcome skipped(const Parts&... parts) {
  return {Status::skipped, cat(parts...)};
}

// A check fails by throwing an Error, through `fail` or this.
void expect(std::string_view what, std::string_view found, std::string_view wanted);

Words operator+(Words first, const Words& second);

class Node {
public:
  Node(std::string launcher, std::chrono::seconds limit);

  // As the driver shows them with no shim; filled in by `check_driver`.
  Words gpus; // PCI addresses
  bool exclusive = false;
  std::string runtime; // a shared cudart that works with this driver; empty if there is none

  // The flags that make a process one rank of a job.
  static Words rank(size_t number, size_t size);
  // The rank that has the last GPU, in a job with a rank for each GPU and two at least.
  [[nodiscard]] Words last_rank(const Words& more = {}) const;

  // One answer for each step of probe.cpp, from a process behind `gpubind FLAGS --`.
  [[nodiscard]] Words probe(const Words& flags, const Words& steps) const;
  // The same from a process that gpubind has never touched.
  [[nodiscard]] Words probe_bare(const Words& steps) const;
  // The same from a rank that has only the shim in its LD_PRELOAD.
  [[nodiscard]] Words probe_preloaded(const Words& steps) const;

  // Runs a command behind `gpubind FLAGS --`, for as long as the selftest has time.
  [[nodiscard]] Ending launch(const Words& flags, const Words& command) const;

  // A file that is installed beside the selftest.
  static std::string file(std::string_view name);
  [[nodiscard]] std::chrono::seconds time_left() const;

private:
  [[nodiscard]] Words answers(const Words& prefix, const Words& steps,
                              const Environment& environment) const;

  std::string launcher_;
  Environment environment_;
  std::chrono::seconds limit_;
  std::chrono::steady_clock::time_point deadline_;
};

struct Check {
  std::string_view name;
  size_t gpus_needed;
  Outcome (*run)(const Node&);
  bool slow = false; // such checks run side by side, after the others
};

// It comes first, and finds the GPUs for the others.
Outcome check_driver(Node& node);
std::span<const Check> checks();

Outcome check_framework(const Node& node, const std::string& name);

} // namespace gpubind::selftest
