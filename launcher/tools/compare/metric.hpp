// `--metric`: finds the job's own figure of speed, such as tokens per second, in its output.
#pragma once

#include "tools/compare/pattern.hpp"

#include <string>

namespace gpubind {

class Metric {
public:
  // Throws an Error if `source` is not a regular expression.
  explicit Metric(const std::string& source);

  // Returns the number in the pattern's last match. Throws an Error if the pattern matches no line,
  // if it is too slow, or if the match does not hold exactly one number above 0.
  [[nodiscard]] double read(std::string_view output) const;

private:
  std::string source_;
  Pattern pattern_;
};

} // namespace gpubind
