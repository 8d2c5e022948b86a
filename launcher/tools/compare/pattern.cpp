#include "tools/compare/pattern.hpp"

#include "planner/text.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace gpubind {
namespace {

// PCRE2's limits on one attempt to match. A pattern that backtracks without end, such as `(a+)+$`,
// reaches the first of them within about a second.
constexpr uint32_t match_limit = 30'000'000;
constexpr uint32_t heap_limit_kibibytes = 256 * 1024;

// Removes an escape such as `\d` from the start of `rest`, and returns PCRE2's spelling of it.
std::string take_escape(std::string_view& rest) {
  const char letter = rest[1];
  rest.remove_prefix(2);
  if (letter == 'v') // in PCRE2, `\v` is any vertical space and not just the vertical tab
    return "\\x0b";
  // The text is matched byte by byte, so only the low byte of `\u00b5` can count.
  if (letter == 'u' && rest.size() >= 4 && parse_number<uint16_t>(rest.substr(0, 4), 16)) {
    rest.remove_prefix(2);
    return "\\x";
  }
  // In JavaScript, a letter that is not a known escape stands for itself. PCRE2 would refuse it,
  // or give it a meaning of its own, as it does to `\h` and `\R`.
  const bool is_letter = lower(letter) >= 'a' && lower(letter) <= 'z';
  return cat(is_letter && !contains("bBcdDfnrsStuwWx", cat(letter)) ? "" : "\\", letter);
}

// Rewrites the few pieces of JavaScript's syntax for which PCRE2 has no option.
std::string to_pcre2_syntax(std::string_view rest) {
  std::string out;
  bool in_class = false;
  while (!rest.empty()) {
    if (rest[0] == '\\' && rest.size() > 1) {
      out += take_escape(rest);
      continue;
    }
    // A name such as `[:digit:]` is copied whole, since its bracket does not end the class.
    const bool is_name = in_class && rest.starts_with("[:") && contains(rest, ":]");
    const std::string_view piece = rest.substr(0, is_name ? rest.find(":]") + 2 : 1);
    rest.remove_prefix(piece.size());
    out += piece;
    // PCRE2 would take a class such as `[.,.]` or `[:=:]` for misplaced POSIX syntax.
    if (!in_class && piece == "[" && rest.find_first_of(".:=") == 0)
      out += '\\';
    in_class = piece == "[" || (in_class && piece != "]");
  }
  return out;
}

struct StepCounter {
  int64_t& steps_left;
  size_t position = 0;
};

// PCRE2 counts towards its match limit from zero at each position of each line. So a pattern that
// stays just below the limit could still take days over megabytes of text. To count the total, we
// have PCRE2 call this function before each item of the pattern.
int count_step(pcre2_callout_block* block, void* data) {
  // One item, such as `\d+`, may run over many bytes. This many cost about as much as a step.
  constexpr size_t bytes_per_step = 16;
  StepCounter& counter = *static_cast<StepCounter*>(data);
  const size_t advance =
      block->current_position - std::min(block->current_position, counter.position);
  counter.position = block->current_position;
  counter.steps_left -= static_cast<int64_t>(1 + advance / bytes_per_step);
  return counter.steps_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

PCRE2_SPTR as_bytes(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

} // namespace

struct Pattern::Compiled {
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_data> result{nullptr, pcre2_match_data_free};
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern::Pattern(std::string_view source) : compiled_(std::make_unique<Compiled>()) {
  constexpr uint32_t as_in_javascript =
      PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF;
  const std::string text = to_pcre2_syntax(source);
  int error = 0;
  size_t error_offset = 0;
  compiled_->code.reset(pcre2_compile(as_bytes(text), text.size(),
                                      as_in_javascript | PCRE2_NEVER_UTF | PCRE2_AUTO_CALLOUT,
                                      &error, &error_offset, nullptr));
  if (!compiled_->code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    throw InvalidPattern(reinterpret_cast<const char*>(message.data()));
  }
  compiled_->result.reset(pcre2_match_data_create_from_pattern(compiled_->code.get(), nullptr));
  if (!compiled_->result || !compiled_->limits)
    throw std::bad_alloc();
  pcre2_set_match_limit(compiled_->limits.get(), match_limit);
  pcre2_set_heap_limit(compiled_->limits.get(), heap_limit_kibibytes);
}

Pattern::~Pattern() = default;

std::vector<Match> Pattern::find_all(std::string_view line, int64_t& steps_left) const {
  StepCounter counter{steps_left};
  pcre2_set_callout(compiled_->limits.get(), count_step, &counter);
  const size_t* offsets = pcre2_get_ovector_pointer(compiled_->result.get());
  std::vector<Match> matches;
  for (size_t start = 0; start < line.size(); start = offsets[1]) {
    const int count = pcre2_match(compiled_->code.get(), as_bytes(line), line.size(), start,
                                  PCRE2_NOTEMPTY, compiled_->result.get(), compiled_->limits.get());
    if (count == PCRE2_ERROR_NOMATCH)
      break;
    if (count < 0)
      throw SearchTooCostly();
    Match& match = matches.emplace_back(count);
    for (size_t group = 0; group < match.size(); ++group)
      if (const size_t first = offsets[2 * group]; first != PCRE2_UNSET)
        match[group] = line.substr(first, offsets[2 * group + 1] - first);
  }
  return matches;
}

std::vector<Match> Pattern::find_all(std::string_view line) const {
  int64_t unlimited = INT64_MAX;
  return find_all(line, unlimited);
}

} // namespace gpubind
