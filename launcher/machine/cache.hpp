// Keeps what is slow to learn of this machine's hardware between launches. It holds nothing that a
// job can change. Any doubt about a file is a miss.
#pragma once

#include "machine/load.hpp"

#include <chrono>

namespace gpubind {

class Cache {
public:
  // One file, whose name ends with `kind`.
  Cache(const MachineSource& source, std::string_view kind);

  struct Found {
    std::string text;
    bool stored; // other processes get the same
  };
  using Check = std::function<bool(std::string_view text, std::chrono::seconds unused_for)>;

  // The stored text if it passes `check`, or else what `discover` gives, which is then stored.
  // Ranks start together: one discovers, and the others wait for it as long as `patience`.
  Found get(const std::function<std::string()>& discover, std::chrono::seconds patience,
            const Check& check) const;

private:
  [[nodiscard]] std::optional<std::string> load(const Check& check) const;

  // False if the hardware has changed since construction, or if writing fails.
  [[nodiscard]] bool store(std::string_view body) const;

  [[nodiscard]] std::string header(std::string_view body) const;

  std::string root_;
  std::string path_;
  std::optional<uint64_t> key_; // nothing: there is no cache
};

} // namespace gpubind
