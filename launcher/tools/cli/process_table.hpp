// What `gpubind status` and `gpubind fix` have in common: their operands and their table.
#pragma once

#include "tools/inspect/verdicts.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

std::vector<pid_t> parse_pids(const std::vector<const char*>& operands);

std::string draw_processes(const Survey& survey, const std::vector<Verdicts>& verdicts,
                           const Style& style, bool with_jobs = false);

// Each finding with its cure, then the survey's notes.
std::string draw_findings(const Survey& survey, const std::vector<Verdicts>& verdicts);

} // namespace gpubind
