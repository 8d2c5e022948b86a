// Judges what a survey saw. No I/O.
#pragma once

#include "tools/inspect/survey.hpp"

namespace gpubind {

struct Finding {
  std::string_view kind;
  std::string cause;
  std::string cure;
};

struct Verdicts {
  std::optional<double> local_page_share; // next to its GPUs, or with none, to its CPUs
  std::vector<Finding> findings;
  CpuSet home; // where it belongs: on its planned CPUs, or else next to the GPUs that are its own

  [[nodiscard]] bool has(std::string_view kind) const {
    return std::ranges::count(findings, kind, &Finding::kind) > 0;
  }
};

// One entry for each process.
std::vector<Verdicts> judge(const Machine& machine, const std::vector<Observed>& processes);

bool all_sound(const std::vector<Verdicts>& verdicts);

} // namespace gpubind
