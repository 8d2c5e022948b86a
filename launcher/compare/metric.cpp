#include "compare/metric.hpp"

#include "planner/error.hpp"

#include <cmath>

namespace gpubind {
namespace {

// std::regex recurses once for each character, in a pattern and in a match.
constexpr size_t max_pattern_size = 1024;
constexpr size_t max_line_size = 4096;

std::cmatch last_match(std::string_view text, const std::regex& expression) {
  std::cmatch last;
  for (std::cregex_iterator at(text.data(), text.data() + text.size(), expression), end; at != end;
       ++at)
    if (at->length() > 0)
      last = *at;
  return last;
}

// A progress bar ends its lines with a carriage return.
std::string_view take_last_line(std::string_view& text) {
  const size_t start = text.find_last_of("\r\n") + 1;
  const std::string_view line = text.substr(start);
  text = text.substr(0, std::max<size_t>(start, 1) - 1);
  return line.substr(line.size() - std::min(line.size(), max_line_size));
}

double last_number(const std::string& text) {
  static const std::regex number(R"(((^|[\s=:(])-)?\.?\d([\d,.]*\d)?([eE][-+]?\d+)?)");
  static const std::regex plain(R"(-?(\d{1,3}(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d+)?)");
  const std::cmatch match = last_match(text, number);
  const std::string found = match.empty() ? "" : match.str().substr(match.length(2));
  if (found.empty() || !std::regex_match(found, plain))
    fail("--metric has matched ", quote(text), ", which is no number such as 1,234.5; ",
         "put the number in parentheses, as in 'speed: ([0-9.]+)'");
  const double value = std::strtod(replace_all(found, ",", "").c_str(), nullptr);
  if (!std::isnormal(value) || value < 0)
    fail("--metric has matched ", quote(found), ", and a ratio needs a figure above 0; ",
         "match a speed or a time");
  return value;
}

} // namespace

Metric::Metric(const std::string& pattern) : pattern_(pattern) {
  if (pattern.size() > max_pattern_size)
    fail("--metric is longer than the limit of ", max_pattern_size, " bytes; shorten it");
  try {
    expression_.assign(pattern);
  } catch (const std::regex_error& error) {
    fail("--metric ", quote(pattern), " is no regular expression (", error.what(),
         "); write one such as 'speed: ([0-9.]+)'");
  }
}

double Metric::read(std::string_view output) const {
  while (!output.empty()) {
    const std::cmatch match = last_match(take_last_line(output), expression_);
    if (match.empty())
      continue;
    const auto group = std::find_if(match.begin() + 1, match.end(),
                                    [](const std::csub_match& one) { return one.matched; });
    return last_number(group != match.end() ? group->str() : match.str());
  }
  fail("--metric ", quote(pattern_), " matches no line of the job's output; ",
       "correct it, or leave it out to compare wall time");
}

} // namespace gpubind
