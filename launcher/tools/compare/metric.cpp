#include "tools/compare/metric.hpp"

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
    if ((*at)[0].first != (*at)[0].second)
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

std::string without_colours(std::string_view line) {
  static const std::regex code("\033\\[[0-9;?]*[A-Za-z]");
  return std::regex_replace(std::string(line), code, "");
}

// The numbers in `part` of the match. Where the pattern has nothing beyond the part, a number that
// goes on there is taken whole: `([0-9.]+) it/s` is not to read 1,234.5 as 234.5.
std::vector<std::string> numbers_in(const std::csub_match& part, const std::cmatch& match,
                                    std::string_view line) {
  static const std::regex number(R"(\.?\d([\d,.]*\d)?([eE][-+]?\d+)?)");
  const char* first = part.first == match[0].first ? line.data() : part.first;
  const char* last = part.second == match[0].second ? line.data() + line.size() : part.second;
  std::vector<std::string> numbers;
  for (std::cregex_iterator at(first, last, number), end; at != end; ++at)
    if (const std::csub_match& found = (*at)[0];
        found.second > part.first && found.first < part.second) {
      const std::string_view before(first, found.first);
      const bool negative = before.ends_with('-') &&
                            (before.size() == 1 || std::isalnum(before.end()[-2] & 0xff) == 0);
      numbers.push_back(cat(negative ? "-" : "", found.str()));
    }
  return numbers;
}

double figure_in(const std::cmatch& match, std::string_view line) {
  static const std::regex plain(R"(-?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d+)?)");
  const auto group = std::find_if(match.begin() + 1, match.end(), [](const std::csub_match& one) {
    return std::any_of(one.first, one.second, is_digit);
  });
  const auto numbers = numbers_in(group != match.end() ? *group : match[0], match, line);
  if (numbers.size() != 1 || !std::regex_match(numbers[0], plain))
    fail("--metric has matched ", quote(numbers.size() == 1 ? numbers[0] : match.str()),
         ", which is not one number such as 1,234.5; put the number in parentheses, and match ",
         "what is around it, as in 'speed: ([0-9.]+) it/s'");
  const double value = std::strtod(replace_all(numbers[0], ",", "").c_str(), nullptr);
  if (!std::isnormal(value) || value < 0)
    fail("--metric has matched ", quote(numbers[0]), ", and a ratio needs a figure above 0; ",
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
    const std::string line = without_colours(take_last_line(output));
    if (const std::cmatch match = last_match(line, expression_); !match.empty())
      return figure_in(match, line);
  }
  fail("--metric ", quote(pattern_), " matches no line of the job's output; ",
       "correct it, or leave it out to compare wall time");
}

} // namespace gpubind
