// The text of the two records that a process inherits, GPUBIND_STATE and GPUBIND_JOB:
// `v1;key=value;key=value`. Readers skip keys that they do not know, so keys may be added within a
// version.
//
// `for_each_field(visit)` calls `visit(key, field)` for each field of a record.
#pragma once

#include "common/modes.hpp"

namespace gpubind {

constexpr std::string_view record_version = "v1";

// This key comes last, and its value may hold semicolons.
constexpr std::string_view last_key = "undo";

template <class ForEachField>
void write_fields(Writer& out, ForEachField for_each_field) {
  out << record_version;
  for_each_field([&]<class T>(std::string_view key, const T& value) {
    out << ";" << key << "=";
    if constexpr (Mode<T>)
      out << word_for(value);
    else if constexpr (std::same_as<T, bool>)
      out << (value ? "1" : "0");
    else
      out << value;
  });
}

// One copy for each type keeps the shim small.
template <class T>
__attribute__((noinline)) std::optional<T> parse_field(std::string_view text) {
  if constexpr (Mode<T>)
    return parse_mode<T>(text);
  else if constexpr (std::same_as<T, bool>)
    return parse_switch(text);
  else if constexpr (std::integral<T>)
    return parse_number<T>(text);
  else if constexpr (std::same_as<T, std::string_view>)
    return text;
  else
    return T::parse(text);
}

// False if the text is damaged or of another version.
template <class ForEachField>
bool parse_fields(std::string_view text, ForEachField for_each_field) {
  bool valid = take_field(text, ';') == record_version && !text.empty();
  while (valid && !text.empty()) {
    std::string_view rest = text;
    const bool is_last = take_field(rest, '=') == last_key;
    std::string_view value = take_field(text, is_last ? '\0' : ';');
    const std::string_view key = take_field(value, '=');
    for_each_field([&]<class T>(std::string_view name, T& field) {
      if (name != key)
        return;
      const auto parsed = parse_field<T>(value);
      valid = parsed.has_value();
      if (parsed)
        field = *parsed;
    });
  }
  return valid;
}

} // namespace gpubind
