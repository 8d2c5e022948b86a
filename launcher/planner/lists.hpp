// Parses lists in the forms that people type or paste: `0-3, 8`, `[0, 1]`, one item on each line,
// or a range with an en dash that was copied from a document.
#pragma once

#include "planner/error.hpp"

namespace gpubind {

constexpr size_t max_list_size = size_t{64} * 1024;

// Splits a list into its items, and drops the empty ones. White space separates items too, except
// around a `-` or `:`, so `0 - 3 8` has the two items `0-3` and `8`.
std::vector<std::string> list_items(std::string_view text);

// Returns the numbers that an item stands for. An item is a number such as `5`, a range such as
// `0-7`, or a range with a step such as `0-7:2`. It fails unless every number is below `limit`.
std::vector<int> expand_range(std::string_view item, int limit);

template <class Set>
Set parse_set(std::string_view text) {
  Set set;
  for (const std::string& item : list_items(text))
    for (const int index : expand_range(item, Set::capacity))
      set.add(index);
  if (set.empty())
    fail("the list is empty; write one such as 0-3,8");
  return set;
}

} // namespace gpubind
