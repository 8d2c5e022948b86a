// Turns the errors of a program into its message and its exit status. Both `main`s use it.
#pragma once

#include "common/rank.hpp"
#include "planner/error.hpp"

#include <unistd.h>

namespace gpubind {

inline int exit_status_of(int (*program)(std::span<char* const>), std::span<char* const> argv) {
  const auto report = [](std::string_view text) {
    const Rank rank = find_rank(Variables(environ));
    write_message(rank && rank.bad_variable.empty() ? rank.local : -1, "error", text);
  };
  try {
    return program(argv);
  } catch (const Error& error) {
    report(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    report("out of memory; raise the job's memory limit");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return exit_failure;
}

} // namespace gpubind
