// The shim never plans. It runs `gpubind record`, the command beside it, and reads the answer.
#pragma once

#include "common/programs.hpp"
#include "common/record.hpp"
#include "process/pages.hpp"

namespace gpubind {

class Answer {
public:
  // For a process that is about to run `command` from `path`. A running one gives neither.
  Answer(const char* path, Words command, const char* const* environment);

  // Changes to the environment, as record.hpp describes them; empty if that is not the answer.
  [[nodiscard]] std::string_view changes() const { return changes_; }
  [[nodiscard]] std::string_view record_text() const;

  // Whether it is `stop_answer` or `resume_answer`.
  [[nodiscard]] bool says(std::string_view word) const { return whole_ == word; }
  [[nodiscard]] std::string_view problem() const { return problem_; }

private:
  Pages<char> text_;
  std::string_view whole_;
  std::string_view changes_;
  std::string_view problem_ = "the gpubind command gave no placement";
};

// Becomes `gpubind resume`, which executes `path` with `arguments` again. Returns if it cannot.
void resume_in_launcher(const char* path, Words arguments, const char* const* environment);

// A process that came with no record is no rank. It asks for one, once it uses a GPU.
const Record& current_record();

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
