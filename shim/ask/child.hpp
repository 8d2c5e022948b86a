// Runs the command as a helper and reads its answer, in a way that the user's program cannot
// notice.
#pragma once

#include <span>
#include <string_view>

namespace gpubind {

struct ChildCall {
  const char* path;
  const char* const* arguments;
  const char* const* environment;
  // Receives the output. It must be mapped with MAP_SHARED, because another process may fill it.
  std::span<char> buffer;
};

struct ChildOutput {
  std::string_view text; // points into `ChildCall::buffer`
  int descriptor = -1;   // sent by the helper, or -1; it is closed on exec
};

// Runs the helper to its end. Before the program has started, the helper is a child of this
// process. After that it is a grandchild, so that the program gets no SIGCHLD and sees no new
// descriptor. So the helper can send a descriptor back only before the program has started.
ChildOutput run_child(const ChildCall& child);

} // namespace gpubind
