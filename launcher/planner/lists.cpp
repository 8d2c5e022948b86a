#include "planner/lists.hpp"

namespace gpubind {

std::vector<std::string> list_items(std::string_view text) {
  if (text.size() > max_list_size)
    fail("the list is longer than the limit of ", max_list_size / 1024, " KiB; use ranges");
  const std::string plain = replace_all(replace_all(text, "\u00a0", " "), "\u2013", "-");
  constexpr std::string_view separators = ",;[]\"'";
  constexpr std::string_view joiners = "-:";
  std::vector<std::string> items(1);
  bool gap = false;
  for (const char c : trim(plain)) {
    if (is_space(c)) {
      gap = true;
      continue;
    }
    const bool separates = contains(separators, {&c, 1});
    const std::string& item = items.back();
    const bool joins =
        contains(joiners, {&c, 1}) || (!item.empty() && contains(joiners, {&item.back(), 1}));
    if (!item.empty() && (separates || (gap && !joins)))
      items.emplace_back();
    if (!separates)
      items.back() += c;
    gap = false;
  }
  if (items.back().empty())
    items.pop_back();
  return items;
}

std::vector<int> expand_range(std::string_view item, int limit) {
  const auto number = [&](std::string_view digits) {
    if (digits.empty() || !std::ranges::all_of(digits, is_digit))
      fail(quote(item), " is neither a number nor a range; write a list such as 0-3,8");
    const auto value = parse_number(digits);
    if (!value || *value >= limit)
      fail(quote(item), " is past the limit of ", limit - 1, "; use smaller numbers");
    return *value;
  };
  std::string_view rest = item;
  const int first = number(take_field(rest, '-'));
  const bool range = contains(item, "-");
  const int last = range ? number(take_field(rest, ':')) : first;
  const int step = contains(item, ":") ? number(rest) : 1;
  if (last < first || step == 0)
    fail("the range ", quote(item), " is empty; write the lower number first");
  std::vector<int> numbers;
  for (int value = first; value <= last; value += step)
    numbers.push_back(value);
  return numbers;
}

} // namespace gpubind
