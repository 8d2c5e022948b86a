// The list is a sequence of entries of the form `NAME,HASH,LENGTH:OLD_VALUE`, with nothing between
// them. LENGTH is that of the old value, which may thus contain any character. It is left out for a
// variable that was not set.

#include "launch/undo.hpp"

#include "planner/text.hpp"

namespace gpubind {
namespace {

uint64_t mark_of(std::optional<std::string_view> value) {
  return value ? fingerprint(*value) : 0;
}

} // namespace

std::string write_undo(const Environment& before, const Environment& after,
                       const std::vector<std::string>& names) {
  std::string text;
  for (auto name = names.begin(); name != names.end(); ++name) {
    const auto old = before.get(*name);
    if (std::find(names.begin(), name, *name) == name)
      text += cat(*name, ",", mark_of(after.get(*name)), ",", old ? cat(old->size()) : "", ":",
                  old.value_or(""));
  }
  return text;
}

bool UndoEntry::is_untouched(const Environment& environment) const {
  return mark_of(environment.get(name)) == after;
}

void UndoEntry::restore(Environment& environment) const {
  if (before)
    environment.set(name, *before);
  else
    environment.unset(name);
}

std::vector<UndoEntry> parse_undo(std::string_view text) {
  std::vector<UndoEntry> entries;
  while (!text.empty()) {
    const std::string_view name = take_field(text, ',');
    const auto after = parse_number<uint64_t>(take_field(text, ','));
    const auto length = parse_number<size_t>(take_field(text, ':'));
    if (name.empty() || !after || length > text.size())
      break;
    entries.push_back(
        {name, length ? std::optional(text.substr(0, *length)) : std::nullopt, *after});
    text.remove_prefix(length.value_or(0));
  }
  return entries;
}

} // namespace gpubind
