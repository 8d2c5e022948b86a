// The command's side of common/protocol.hpp: it reads the asker's variables, and writes the answer.
#pragma once

#include "common/kernel.hpp"
#include "common/protocol.hpp"
#include "os/files.hpp"
#include "planner/environment.hpp"
#include "planner/text.hpp"

namespace gpubind {

// Returns the variables of the process that has asked, with the `JOB:` marks taken off.
Environment askers_environment();

// Returns the asker's process id, which the question gives as `word`. Throws an Error if the asker
// has ended already, since this process would otherwise lease GPUs for the one that has adopted it.
pid_t living_asker(std::string_view word);

// Returns one field of an answer, with the NUL that ends it.
template <class... Parts>
std::string answer_field(std::string_view key, const Parts&... value) {
  return cat(key, " ", value..., '\0');
}

class Answer {
public:
  template <class... Parts>
  void add(std::string_view key, const Parts&... value) {
    text_ += answer_field(key, value...);
  }

  // Adds the `set` and `unset` fields that turn one environment into the other.
  void add_changes(const Environment& before, const Environment& after);

  // Adds this process's memory policy, unless it is still the one that it had `before`.
  void add_memory_policy(const MemoryPolicy& before);

  void add_lease(Descriptor connection) { lease_ = std::move(connection); }

  // Writes the answer to stdout.
  void send(std::string_view outcome);

private:
  std::string text_;
  Descriptor lease_;
};

} // namespace gpubind
