// Stores the results of slow hardware discovery in files, so that later launches can reuse them.
// The files hold nothing that a job can change. If there is any doubt about a file, such as a wrong
// owner or checksum, we ignore it and discover the hardware again.
#pragma once

#include "machine/load.hpp"

#include <chrono>

namespace gpubind {

class Cache {
public:
  // Each Cache stands for one file, whose name ends with `kind`.
  Cache(const MachineSource& source, std::string_view kind);

  struct Found {
    std::string text;
    bool stored; // the text is in the file, so other processes will get the same text
  };
  // Decides whether a stored text may still be used. `unused_for` is the time since a launch last
  // used it, to within a minute.
  using Check = std::function<bool(std::string_view text, std::chrono::seconds unused_for)>;

  // Returns the stored text if it passes `check`. Otherwise calls `discover`, and stores and
  // returns its result. The ranks of a job start together, so only one of them calls `discover`,
  // and the others wait up to `max_wait` for its result.
  Found get(const std::function<std::string()>& discover, std::chrono::seconds max_wait,
            const Check& check) const;

private:
  [[nodiscard]] std::optional<std::string> load(const Check& check) const;

  // Returns false if writing fails, or if the hardware has changed since this object was made.
  [[nodiscard]] bool store(std::string_view body) const;

  [[nodiscard]] std::string header(std::string_view body) const;

  std::string root_;
  std::string path_;
  std::optional<uint64_t> key_; // identifies the hardware; without it, nothing is cached
};

} // namespace gpubind
