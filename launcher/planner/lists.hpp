// Lists as people type or paste them: `0-3, 8`, `[0, 1]`, one a line, with a dash from a document.
#pragma once

#include "planner/error.hpp"

namespace gpubind {

constexpr size_t max_list_size = size_t{64} * 1024;

// The items of the list, none of them empty.
std::vector<std::string> list_items(std::string_view text);

// The numbers of an item such as `5`, `0-7` or `0-7:2`, each below `limit`.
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
