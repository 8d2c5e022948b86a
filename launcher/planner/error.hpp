// The two kinds of message that the launcher has. An error stops the launch. A remark is a warning,
// a note or an explanation, and stops the launch only if it is a warning and --strict is given.
#pragma once

#include "common/message.hpp"
#include "planner/text.hpp"

#include <stdexcept>

namespace gpubind {

constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

// The text of an error names the cause, and then the cure after a semicolon.
class Error : public std::runtime_error {
public:
  explicit Error(const std::string& text, int status = exit_failure)
      : std::runtime_error(text), status_(status) {}
  [[nodiscard]] int status() const { return status_; }

private:
  int status_;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

enum class Severity {
  reason,   // why a choice was made; shown by -vv
  note,     // worth knowing, though the binding is sound
  degraded, // the binding is not what was asked for; an error under --strict
};

constexpr std::string_view words_of(Severity /*unused*/) {
  return "reason|note|warning";
}

// Names a kind of remark for scripts, as in `shared-core`. A code never changes, though the text of
// its remark may.
struct Code {
  std::string_view name;

  // A remark about an option that the user gave is printed even in the modes that are silent.
  bool is_about_option = false;
};

constexpr Code about_option(std::string_view name) {
  return {name, true};
}

struct Remark {
  Severity severity;
  std::string_view code;
  std::string text;
  std::optional<int> rank = {}; // the rank that it concerns; none if it concerns the whole node
  bool is_about_option = false; // see `Code`
};

class Remarks {
public:
  template <class... Parts>
  void add(Severity severity, Code code, const Parts&... parts) {
    add({severity, code.name, cat(parts...), {}, code.is_about_option});
  }
  void add(Remark remark) { items_.push_back(std::move(remark)); }
  void add_all(const Remarks& other) { items_.insert(items_.end(), other.begin(), other.end()); }
  [[nodiscard]] std::vector<Remark>::const_iterator begin() const { return items_.begin(); }
  [[nodiscard]] std::vector<Remark>::const_iterator end() const { return items_.end(); }

private:
  std::vector<Remark> items_;
};

} // namespace gpubind
