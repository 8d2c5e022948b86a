// The shim never plans. It runs `gpubind record`, the launcher beside it, and reads the answer.
#pragma once

#include "common/record.hpp"
#include "process/pages.hpp"

namespace gpubind {

class Answer {
public:
  // `command` is the program that the process runs, for the choice of view.
  Answer(std::span<const char* const> command, const char* const* environment);

  // Changes to the environment, as `stop_answer` describes them; empty if there is no answer.
  [[nodiscard]] std::string_view changes() const { return changes_; }
  [[nodiscard]] std::string_view record_text() const;

  // The launcher failed under --strict, and has said why.
  [[nodiscard]] bool says_stop() const { return stop_; }
  [[nodiscard]] std::string_view problem() const { return problem_; }

private:
  Pages<char> text_;
  std::string_view changes_;
  std::string_view problem_ = "the launcher gave no placement";
  bool stop_ = false;
};

// Becomes `gpubind resume`, which executes `path` with `arguments` again. Returns if it cannot.
void resume_in_launcher(const char* path, std::span<const char* const> arguments,
                        const char* const* environment);

// Copies the pointers of `environment` for which `keep` holds, and returns the end of the copy.
template <class Keep>
const char** copy_environment(const char* const* environment, const char** out, Keep keep) {
  for (; environment != nullptr && *environment != nullptr; ++environment)
    if (keep(*environment))
      *out++ = *environment;
  return out;
}

size_t count_entries(const char* const* environment);

} // namespace gpubind
