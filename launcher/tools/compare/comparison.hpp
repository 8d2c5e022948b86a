// The sides of a comparison, and what their runs have shown.
#pragma once

#include "launch/invocation.hpp"
#include "tools/compare/statistics.hpp"

namespace gpubind {

struct Side {
  std::string name;
  std::string options = {};        // as the user would type them
  std::vector<Setting> tried = {}; // those of them that --try gave
  std::vector<std::string> command = {};
  Environment environment = {};

  std::vector<double> values = {}; // one for each round
  double latest_seconds = 0;
  std::string failure = {};
  bool job_failed = false; // the job itself failed, rather than the search for its figure
  std::vector<std::string> last_lines = {}; // of the run that failed
  std::string output_file = {};             // with all that was kept of it
  std::vector<std::string> messages = {};   // gpubind's own, from the warm-up

  Estimate result = {}; // against the unbound side
  bool beats_default = false;
};

struct Comparison {
  std::vector<Side> sides; // unbound, bound, and then each --try
  std::string metric;      // empty: wall time
  bool lower_is_better = true;
  size_t runs = 0;

  [[nodiscard]] const Side& unbound() const { return sides[0]; }
  [[nodiscard]] std::span<const Side> arms() const { return std::span(sides).subspan(1); }
};

// Fails if the job or the options cannot be compared. Each side runs the job behind `gpubind`.
Comparison set_up(const Invocation& call, const std::string& gpubind);

// Fills in each side's result from its values.
void conclude(Comparison& comparison);

} // namespace gpubind
