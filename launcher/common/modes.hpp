// The options' values that both the launcher and the shim act on, as enums. For each enum,
// `words_of` lists the words by which the user names its values, in the order of the enum.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

enum class RunMode { normal, safe, observe };
enum class View { automatic, own, own_first, all };
enum class MemoryMode { prefer, bind, interleave, none };
enum class PeerMode { automatic, lazy, defer, off };
enum class RenderMode { automatic, off };

constexpr std::string_view words_of(RunMode /*unused*/) {
  return "normal|safe|observe";
}
constexpr std::string_view words_of(View /*unused*/) {
  return "auto|own|own-first|all";
}
constexpr std::string_view words_of(MemoryMode /*unused*/) {
  return "prefer|bind|interleave|none";
}
constexpr std::string_view words_of(PeerMode /*unused*/) {
  return "auto|lazy|defer|off";
}
constexpr std::string_view words_of(RenderMode /*unused*/) {
  return "auto|off";
}

template <class T>
concept Mode = requires(T mode) {
  words_of(mode);
};

template <Mode T>
constexpr std::string_view word_for(T mode) {
  std::string_view words = words_of(mode);
  for (int skip = static_cast<int>(mode); skip > 0; --skip)
    take_field(words, '|');
  return take_field(words, '|');
}

template <Mode T>
constexpr std::optional<T> parse_mode(std::string_view word) {
  std::string_view words = words_of(T{});
  for (int index = 0; !words.empty(); ++index)
    if (equal_ignoring_case(take_field(words, '|'), trim(word)))
      return static_cast<T>(index);
  return std::nullopt;
}

} // namespace gpubind
