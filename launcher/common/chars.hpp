// Helpers for reading and writing text. They allocate no memory and throw no exceptions, because
// the shim uses them and may do neither.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace gpubind {

constexpr bool is_space(char c) {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

constexpr bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

constexpr char lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

constexpr bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

// Removes white space from both ends, and a UTF-8 byte order mark from the start.
constexpr std::string_view trim(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark))
    text.remove_prefix(byte_order_mark.size());
  while (!text.empty() && is_space(text.front()))
    text.remove_prefix(1);
  while (!text.empty() && is_space(text.back()))
    text.remove_suffix(1);
  return text;
}

// Removes the first field and its separator from `rest`, and returns the field.
constexpr std::string_view take_field(std::string_view& rest, char separator) {
  const size_t end = std::min(rest.find(separator), rest.size());
  const std::string_view field(rest.data(), end);
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return field;
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Returns whether `field` is one of the entries of `list`, as `b` is in `a,b,c`.
constexpr bool has_field(std::string_view list, std::string_view field, char separator = ',') {
  while (!list.empty())
    if (take_field(list, separator) == field)
      return true;
  return false;
}

constexpr std::string_view base_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

template <std::integral T = int>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  T value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value, base);
  if (error != std::errc{} || end != last)
    return std::nullopt;
  return value;
}

// Parses a word that means on or off. Empty text means off. Returns nothing for any other word.
inline std::optional<bool> parse_switch(std::string_view text) {
  const auto is = [word = trim(text)](std::string_view known) {
    return equal_ignoring_case(word, known);
  };
  if (is("1") || is("true") || is("yes") || is("on"))
    return true;
  if (is("0") || is("false") || is("no") || is("off") || is(""))
    return false;
  return std::nullopt;
}

// Hashes `text` with FNV-1a. Pass an earlier result as `hash` to combine several texts. This is
// good enough to detect that a text has changed or is damaged, but it is no defence against
// tampering.
constexpr uint64_t fingerprint(std::string_view text, uint64_t hash = 0xcbf29ce484222325U) {
  for (const char c : text)
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return hash * 0x100000001b3U;
}

// Appends text to a buffer that the caller owns, and keeps a NUL at its end. Text that does not fit
// is dropped, and `overflowed` then returns true.
class Writer {
public:
  explicit Writer(std::span<char> buffer) : buffer_(buffer) { buffer_[0] = '\0'; }

  Writer& operator<<(std::string_view text) {
    const size_t count = std::min(text.size(), buffer_.size() - 1 - size_);
    overflowed_ = overflowed_ || count < text.size();
    std::copy_n(text.data(), count, buffer_.data() + size_);
    size_ += count;
    buffer_[size_] = '\0';
    return *this;
  }

  template <std::integral T>
  Writer& operator<<(T number) {
    std::array<char, 24> digits{};
    std::to_chars(digits.begin(), digits.end() - 1, number);
    return *this << std::string_view(digits.data());
  }

  [[nodiscard]] std::string_view text() const { return {buffer_.data(), size_}; }
  [[nodiscard]] const char* c_str() const { return buffer_.data(); }
  [[nodiscard]] bool overflowed() const { return overflowed_; }

private:
  std::span<char> buffer_;
  size_t size_ = 0;
  bool overflowed_ = false;
};

// Looks up environment variables in an array of `NAME=value` strings, such as `environ`. The shim
// cannot use getenv, because it starts before libc has set up its environment.
class Variables {
public:
  explicit Variables(const char* const* entries) : entries_(entries) {}

  [[nodiscard]] std::optional<std::string_view> get(std::string_view name) const {
    if (name.empty() || entries_ == nullptr)
      return std::nullopt;
    for (const char* const* entry = entries_; *entry != nullptr; ++entry)
      if (defines(*entry, name))
        return *entry + name.size() + 1;
    return std::nullopt;
  }

  // Returns the array that the constructor was given. It may be null. Otherwise its last entry is a
  // null pointer.
  [[nodiscard]] const char* const* entries() const { return entries_; }

  // Returns the value without white space around it, or an empty string if the variable is not set.
  [[nodiscard]] std::string_view text(std::string_view name) const {
    return trim(get(name).value_or(""));
  }

  [[nodiscard]] bool is_on(std::string_view name) const {
    return parse_switch(text(name)).value_or(false);
  }

  static bool defines(const char* entry, std::string_view name) {
    for (const char c : name)
      if (*entry++ != c)
        return false;
    return *entry == '=';
  }

private:
  const char* const* entries_;
};

} // namespace gpubind
