// Helpers that build strings and take them apart.
#pragma once

#include "common/index_set.hpp"

#include <functional>
#include <string>
#include <vector>

namespace gpubind {

inline void append(std::string& out, std::string_view text) {
  out += text;
}

template <std::integral T>
void append(std::string& out, T number) {
  if constexpr (std::same_as<T, char>)
    out += number;
  else
    out += std::to_string(number);
}

template <class Tag, int Capacity>
void append(std::string& out, const IndexSet<Tag, Capacity>& set) {
  std::string buffer(static_cast<size_t>(set.count()) * 5 + 1, '\0');
  Writer writer(buffer);
  writer << set;
  out += writer.text();
}

// Concatenates its arguments into a string. It takes any type that has an overload of `append`.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Range, class Project = std::identity>
std::string join(const Range& items, std::string_view separator, Project project = {}) {
  std::string out;
  std::string_view between;
  for (const auto& item : items) {
    out += between;
    append(out, std::invoke(project, item));
    between = separator;
  }
  return out;
}

// Prepares text from the user for a message: puts it in quotes, escapes control characters, and
// cuts it short if it is long.
std::string quote(std::string_view text);

// Returns the count followed by the noun in the right number, as in `1 core` or `2 cores`.
std::string count_of(size_t count, std::string_view noun);

// Rounds a number, which must not be negative. We avoid std::lround because it would make every
// launch load libm.
inline long nearest_whole(double number) {
  return (static_cast<long>(2 * number) + 1) / 2;
}

std::string to_lower(std::string_view text);
std::string to_hex(uint64_t number, size_t width);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::vector<std::string_view> split(std::string_view text, char separator);

// Finds the first line of `text` that starts with `key`, and returns the rest of that line,
// trimmed. This reads the `Key: value` files in /proc. Returns an empty string if there is no such
// line.
std::string_view value_after(std::string_view text, std::string_view key);

// Returns the number in a name that consists of `prefix` and a number, such as the 128 in
// `renderD128`. Returns nothing for any other name.
std::optional<int> number_after(std::string_view name, std::string_view prefix);

// Returns the number that `text` starts with, such as the 2 in `2.1`, or nothing if there is none.
std::optional<size_t> leading_number(std::string_view text);

// Returns how many letters must be added, dropped or changed to turn one text into the other.
size_t edit_distance(std::string_view a, std::string_view b);

} // namespace gpubind
