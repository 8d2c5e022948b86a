// Writes the array `checks`, which the JSON documents of `doctor` and of `selftest` both have.
#pragma once

#include "tools/checks/run_checks.hpp"
#include "tools/output/json_value.hpp"

namespace gpubind::checks {

// The caller names the statuses, because `doctor` says "skip" where the selftest says "skipped".
inline Json results_json(const std::vector<Result>& results, std::string_view (*word)(Status)) {
  return array_of(results, [&](const Result& result) {
    return Json{{"name", result.name},
                {"status", word(result.outcome.status)},
                {"detail", result.outcome.detail}};
  });
}

} // namespace gpubind::checks
