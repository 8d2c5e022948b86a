// The part of a UndoRecord that lets a descendant take gpubind's variables back.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Notes the values of `names` in the two environments.
std::string write_undo(const Environment& before, const Environment& after,
                       const std::vector<std::string>& names);

struct UndoEntry {
  std::string_view name;
  std::optional<std::string_view> before;
  uint64_t after = 0; // a fingerprint

  // False if somebody has set the variable since. That is their choice, and stays.
  [[nodiscard]] bool is_untouched(const Environment& environment) const;
  void restore(Environment& environment) const;
};

// The entries point into `text`. A damaged text ends where the damage begins.
std::vector<UndoEntry> parse_undo(std::string_view text);

} // namespace gpubind
