// What `gpubind status` and `gpubind fix` have in common: their operands and their table.
#pragma once

#include "tools/inspect/verdicts.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

// Returns the process ids that the user has named, sorted and with no repeats.
std::vector<pid_t> parse_pids(const std::vector<const char*>& operands);

// Returns a table with one row for each process. `with_jobs` adds the columns BOUND and JOB.
std::string draw_processes(const Survey& survey, const std::vector<Verdicts>& verdicts,
                           const Style& style, bool with_jobs = false);

// Returns the text below the table: each finding with its cure, and then the survey's notes.
std::string draw_findings(const Survey& survey, const std::vector<Verdicts>& verdicts);

} // namespace gpubind
