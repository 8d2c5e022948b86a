// Regular expressions in JavaScript's syntax, matched by PCRE2.
//
// Both the pattern and the text are taken as bytes, because a job may print anything, including
// text that is not valid UTF-8.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace gpubind {

// Thrown for a pattern that is not a regular expression. The text is PCRE2's explanation.
struct InvalidPattern : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Thrown when a search has taken too many steps or too much memory.
struct SearchTooCostly : std::exception {};

// Element 0 is the whole match, and the others are the pattern's groups. Each points into the text
// that was searched. A group that took no part in the match is empty.
using Match = std::vector<std::string_view>;

// An object may be used by only one thread at a time, because its searches share their memory.
class Pattern {
public:
  explicit Pattern(std::string_view source);
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern();

  // Returns all the matches in `line` from left to right, leaving out empty ones.
  //
  // The work is subtracted from `steps_left`, and the search is given up once that is negative.
  // A caller that searches many lines passes the same counter each time, to limit the total.
  std::vector<Match> find_all(std::string_view line, int64_t& steps_left) const;

  // The same, for a pattern that is known to be cheap.
  [[nodiscard]] std::vector<Match> find_all(std::string_view line) const;

private:
  struct Compiled;
  std::unique_ptr<Compiled> compiled_;
};

} // namespace gpubind
