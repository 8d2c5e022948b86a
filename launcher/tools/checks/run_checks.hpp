// Runs the checks of one subcommand.
#pragma once

#include "tools/checks/check.hpp"

namespace gpubind::checks {

// One line of a report.
struct Result {
  std::string_view name; // the name of the check
  Outcome outcome;
};

// Runs the rows of the table that belong to `command`, and returns their results. Checks can take a
// while, so `show` is also called with each result as soon as it is known.
std::vector<Result> run_checks(Command command, Node node,
                               const std::function<void(const Result&)>& show = {});

size_t count_with_status(const std::vector<Result>& results, Status status);

} // namespace gpubind::checks
