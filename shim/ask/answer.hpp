// The shim never plans. It runs the gpubind command that is installed with it, and reads the
// answer. common/protocol.hpp describes the questions and the answers.
#pragma once

#include "common/programs.hpp"
#include "common/protocol.hpp"
#include "common/record.hpp"
#include "process/pages.hpp"

namespace gpubind {

// Runs `gpubind --ask QUESTION... COMMAND...`, and holds what it has answered.
class CommandAnswer {
public:
  CommandAnswer(Words question, Words command, const char* const* environment);

  // Returns the fields of the answer. They are empty if the command gave no complete answer.
  [[nodiscard]] std::string_view fields() const { return fields_; }
  [[nodiscard]] bool ends_with(std::string_view outcome) const {
    return find_value(fields_, key::end) == outcome;
  }

  // Whether the command began to take a lease, and then ended without an answer.
  [[nodiscard]] bool broke_off_while_leasing() const { return broke_off_while_leasing_; }

  // Returns the value that the answer gives to GPUBIND_STATE, or an empty text.
  [[nodiscard]] std::string_view record_text() const;

  // Returns the connection of a lease that the command has taken for this process, or -1.
  [[nodiscard]] int lease() const { return lease_; }

  // Says why there is no plan, for an answer that does not end with `ok`.
  [[nodiscard]] std::string_view problem() const { return problem_; }

private:
  Pages<char> buffer_;
  std::string_view fields_;
  int lease_ = -1;
  bool broke_off_while_leasing_ = false;
  std::string_view problem_ = "the gpubind command gave no placement";
};

// Returns the record of this process. A process that started with none is not a rank. It asks the
// command for a record here, which happens when it first uses a GPU.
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
