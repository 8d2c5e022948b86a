// Holds a set of environment variables as a value. Changing an Environment changes neither its
// copies nor the environment of the process.
#pragma once

#include "common/chars.hpp"

#include <memory>
#include <string>
#include <vector>

namespace gpubind {

class Environment {
public:
  Environment() = default;

  // Takes an array of `NAME=value` strings that ends with a null pointer. The strings are not
  // copied, so they must outlive this object, as those of `environ` do.
  explicit Environment(const char* const* entries);

  // Builds an environment from the contents of /proc/PID/environ.
  static Environment from_block(std::string block);

  [[nodiscard]] Variables variables() const { return Variables(entries_.data()); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view name) const {
    return variables().get(name);
  }
  [[nodiscard]] std::string_view text(std::string_view name) const {
    return variables().text(name);
  }
  // A variable that is set to the empty string counts as not set here. `get` tells the two apart.
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }

  void set(std::string_view name, std::string_view value);
  void unset(std::string_view name);

  [[nodiscard]] std::span<const char* const> entries() const {
    return {entries_.data(), entries_.size() - 1};
  }

  // Returns the entries as execve takes them, with a null pointer at the end.
  [[nodiscard]] char* const* array() const { return const_cast<char* const*>(entries_.data()); }

private:
  std::vector<const char*> entries_{nullptr};
  // The strings that this object made itself. Copies share them, so `entries_` stays valid in each.
  std::vector<std::shared_ptr<const std::string>> owned_;
};

} // namespace gpubind
