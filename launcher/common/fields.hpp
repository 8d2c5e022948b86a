// Writes and parses the text of GPUBIND_STATE and GPUBIND_JOB, the two records that a bound process
// passes to its descendants. Both have the form `v1;key=value;key=value`. A reader skips the keys
// that it does not know, so keys may be added without a new version.
//
// The caller describes its record with a function `for_each_field(visit)`, which must call
// `visit(key, field)` for each field.
#pragma once

#include "common/modes.hpp"

namespace gpubind {

constexpr std::string_view record_version = "v1";

// The value of this key may contain semicolons, so it must come last, and it runs to the end of the
// text.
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

// Inlining this function for every field would make the shim larger, so we keep one copy of it for
// each type.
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

// Parses `text` into the record's fields. Returns false if the text is damaged, or has another
// version.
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
