#include "planner/environment.hpp"

#include "planner/text.hpp"

namespace gpubind {

Environment::Environment(const char* const* entries) {
  size_t count = 0;
  while (entries[count] != nullptr)
    ++count;
  entries_.assign(entries, entries + count + 1);
}

Environment Environment::from_block(std::string block) {
  Environment environment;
  environment.owned_.push_back(std::make_shared<const std::string>(std::move(block)));
  for (const std::string_view entry : split(*environment.owned_.back(), '\0'))
    environment.entries_.insert(environment.entries_.end() - 1, entry.data());
  return environment;
}

void Environment::set(std::string_view name, std::string_view value) {
  owned_.push_back(std::make_shared<const std::string>(cat(name, "=", value)));
  unset(name);
  entries_.insert(entries_.end() - 1, owned_.back()->c_str());
}

void Environment::unset(std::string_view name) {
  std::erase_if(entries_, [&](const char* entry) {
    return entry != nullptr && Variables::defines(entry, name);
  });
}

} // namespace gpubind
