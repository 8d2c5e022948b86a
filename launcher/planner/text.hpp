// Building and taking apart strings.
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

// Concatenates whatever has an `append`.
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

// A user's text, quoted and cut to a length that suits a message.
std::string quote(std::string_view text);

// `1 core`, `2 cores`.
std::string count_of(size_t count, std::string_view noun);

// Rounds a number that is not negative. std::lround would make every launch load libm.
inline long nearest_whole(double number) {
  return (static_cast<long>(2 * number) + 1) / 2;
}

std::string to_lower(std::string_view text);
std::string to_hex(uint64_t number, size_t width);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::vector<std::string_view> split(std::string_view text, char separator);

// The value in the first line of `text` that starts with `key`, as in /proc's `Key: value` files.
std::string_view value_after(std::string_view text, std::string_view key);

// The number in a name such as `renderD128`, if the name is `prefix` and a number.
std::optional<int> number_after(std::string_view name, std::string_view prefix);

// The number that `text` starts with, as in `2.1`.
std::optional<size_t> leading_number(std::string_view text);

// How many letters must be added, dropped or changed to turn one text into the other.
size_t edit_distance(std::string_view a, std::string_view b);

} // namespace gpubind
