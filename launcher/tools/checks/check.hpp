// What a check is, and what it can find. `doctor`, `selftest` and `bandwidth` each run some rows of
// the one table of checks, which is in table.cpp.
#pragma once

#include "options/request.hpp"
#include "tools/checks/node.hpp"

namespace gpubind::checks {

// The values are in order, from the best to the worst.
enum class Status { ok, skip, warn, fail };

constexpr std::string_view words_of(Status /*unused*/) {
  return "ok|skip|warn|fail";
}

struct Outcome {
  Status status;

  // What the check found. For a warning or a failure, this names the cause and then the cure.
  std::string detail;

  // The figures that a check of `bandwidth` has measured. The first row holds the headings.
  std::vector<Strings> figures = {};
};

// Most checks have exactly one outcome. But `context` has one for each GPU, and a check that finds
// nothing to look at may have none, as `page-cache` does on an ordinary server.
using Outcomes = std::vector<Outcome>;

template <class... Parts>
Outcome passed(const Parts&... parts) {
  return {Status::ok, cat(parts...)};
}

template <class... Parts>
Outcome skipped(const Parts&... parts) {
  return {Status::skip, cat(parts...)};
}

template <class... Parts>
Outcome warned(const Parts&... parts) {
  return {Status::warn, cat(parts...)};
}

template <class... Parts>
Outcome failed(const Parts&... parts) {
  return {Status::fail, cat(parts...)};
}

// A check also fails if it throws an Error. This function throws one if the two values differ.
inline void expect(std::string_view what, std::string_view found, std::string_view wanted) {
  if (found != wanted)
    fail(what, " is ", found, ", but should be ", wanted);
}

// One row of the table.
struct Check {
  Command command; // the subcommand that runs this check
  std::string_view name;
  std::function<Outcomes(Node&)> run;

  // If this is set and returns false, the check is left out of the report altogether.
  bool (*applies)(const Node&) = nullptr;

  // If CUDA shows fewer GPUs than this, the check is reported as skipped.
  size_t gpus_needed = 0;

  // Slow checks run at the same time as each other, after all the rest. They must not change the
  // Node.
  bool slow = false;
};

// Returns the table. A subcommand runs and reports its checks in the table's order.
std::span<const Check> all_checks();

} // namespace gpubind::checks
