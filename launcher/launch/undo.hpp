// Writes and parses `UndoRecord::undo`, the list of the variables that gpubind has changed. A later
// gpubind uses it to give those variables their old values back.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

// Returns the list for the variables in `names`. For each, it holds the value in `before`, and a
// hash of the value in `after`.
std::string write_undo(const Environment& before, const Environment& after,
                       const std::vector<std::string>& names);

struct UndoEntry {
  std::string_view name;
  // The value before the binding, or nothing if the variable was not set.
  std::optional<std::string_view> before;
  // A hash of the value that gpubind left, or 0 if it left the variable unset.
  uint64_t after = 0;

  // Returns whether the variable still has the value that gpubind left. If it does not, the user or
  // a script has set it since, and that choice is normally kept.
  [[nodiscard]] bool is_untouched(const Environment& environment) const;
  void restore(Environment& environment) const;
};

// The entries hold views into `text`. If the text is damaged, this returns the entries that come
// before the damage.
std::vector<UndoEntry> parse_undo(std::string_view text);

} // namespace gpubind
