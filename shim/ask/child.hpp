// Runs a helper program and reads its output, so that the process cannot notice.
#pragma once

#include <span>
#include <string_view>

namespace gpubind {

struct Child {
  const char* path;
  const char* const* arguments;
  const char* const* environment;
  std::span<char> buffer; // in shared pages

  // Reading stops here, since a process that the helper leaves behind may hold the pipe open.
  bool (*is_complete)(std::string_view output);
};

// Returns the output. Before the program has started, the helper is this process's child. After
// that it is a grandchild, so that the program gets no SIGCHLD and sees no descriptor.
std::string_view run_child(const Child& child);

} // namespace gpubind
