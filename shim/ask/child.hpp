// Runs a helper program and reads its output, so that the process cannot notice.
#pragma once

#include <span>
#include <string_view>

namespace gpubind {

struct ChildCall {
  const char* path;
  const char* const* arguments;
  const char* const* environment;
  std::span<char> buffer; // in shared pages

  // Reading stops here, since a process that the helper leaves behind may hold its stdout open.
  bool (*is_complete)(std::string_view output);
};

struct ChildOutput {
  std::string_view text; // in the buffer
  int descriptor = -1;   // one that the helper has sent along; exec closes it
};

// Before the program has started, the helper is a child of this process. After that it is a
// grandchild, so that the program gets no SIGCHLD and sees no new descriptor. Only a child can send
// a descriptor back.
ChildOutput run_child(const ChildCall& child);

} // namespace gpubind
