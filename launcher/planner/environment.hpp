// An environment as a value: changing a copy changes nothing else.
#pragma once

#include "common/chars.hpp"

#include <memory>
#include <string>
#include <vector>

namespace gpubind {

class Environment {
public:
  Environment() = default;

  // Refers to the strings, which must outlive it, as those of `environ` do.
  explicit Environment(const char* const* entries);

  // From the contents of /proc/PID/environ.
  static Environment from_block(std::string block);

  [[nodiscard]] Variables variables() const { return Variables(entries_.data()); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view name) const {
    return variables().get(name);
  }
  [[nodiscard]] std::string_view text(std::string_view name) const {
    return variables().text(name);
  }
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }

  void set(std::string_view name, std::string_view value);
  void unset(std::string_view name);

  [[nodiscard]] std::span<const char* const> entries() const {
    return {entries_.data(), entries_.size() - 1};
  }

  // As execve takes it.
  [[nodiscard]] char* const* array() const { return const_cast<char* const*>(entries_.data()); }

private:
  std::vector<const char*> entries_{nullptr};
  std::vector<std::shared_ptr<const std::string>> owned_;
};

} // namespace gpubind
