// What the shim knows of its process: its switches and its record.
#pragma once

#include "common/message.hpp"
#include "common/record.hpp"

#include <unistd.h>

namespace gpubind {

// Reads the switches. It runs before libc has set `environ`.
void read_switches(Variables variables);

// As it was given to execve; for a script, the script's.
const char* executed_path();

// Whether the shim is still in its start-up, before any code of the program has run.
bool is_starting();
void end_start();

bool is_disabled();
bool is_verbose();

// Keeps a copy, since programs clear their environment or write their title over it. Returns
// null if the text is no record.
const Record* adopt_record(std::string_view text);

// Null until there is one.
const Record* known_record();

// Prints nothing in a job whose user has not asked for gpubind, unless they have asked for -v.
template <class... Parts>
__attribute__((cold, noinline)) void say(std::string_view level, const Parts&... parts) {
  const Record* record = known_record();
  if (record != nullptr && record->quiet && !record->brief && !is_verbose())
    return;
  std::array<char, 1024> buffer{};
  Writer text(buffer);
  (text << ... << parts);
  write_message(record != nullptr ? record->rank : -1, level, text.text());
}

// Prints an error, and ends the process with status 125.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  say("error", parts...);
  _exit(exit_failure);
}

// Under --strict, an error that ends the process.
template <class... Parts>
void warn_or_stop(const Parts&... parts) {
  if (known_record() != nullptr && known_record()->strict)
    refuse(parts...);
  say("warning", parts...);
}

// For -v, which shows where each process ends up.
template <class... Parts>
void tell(const Parts&... parts) {
  if (is_verbose() || (known_record() != nullptr && known_record()->brief))
    say("shim", parts...);
}

// For -vv, which shows every decision.
template <class... Parts>
void explain(const Parts&... parts) {
  if (is_verbose())
    say("shim", parts...);
}

} // namespace gpubind
