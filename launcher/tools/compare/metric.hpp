// The job's own figure of speed, found in its output.
#pragma once

#include <regex>
#include <string>

namespace gpubind {

class Metric {
public:
  explicit Metric(const std::string& pattern);

  // The number in the last match. Throws an Error unless there is just one, above 0.
  [[nodiscard]] double read(std::string_view output) const;

private:
  std::string pattern_;
  std::regex expression_;
};

} // namespace gpubind
