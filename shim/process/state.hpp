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
// null if the text is no record. `amend` may change it first.
const Record* adopt_record(std::string_view text, void (*amend)(Record&) = nullptr);

// Null until there is one.
const Record* known_record();

template <class... Parts>
__attribute__((cold, noinline)) void say(std::string_view level, const Parts&... parts) {
  std::array<char, 1024> buffer{};
  Writer text(buffer);
  (text << ... << parts);
  const Record* record = known_record();
  write_message(record != nullptr ? record->rank : -1, level, text.text());
}

// Under --strict, an error that ends the process.
template <class... Parts>
void warn_or_stop(const Parts&... parts) {
  const bool strict = known_record() != nullptr && known_record()->strict;
  say(strict ? "error" : "warning", parts...);
  if (strict)
    _exit(exit_failure);
}

template <class... Parts>
void explain(const Parts&... parts) {
  if (is_verbose())
    say("shim", parts...);
}

} // namespace gpubind
