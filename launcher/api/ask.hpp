// The C library's side of common/protocol.hpp: it runs the command, and reads the answer.
#pragma once

#include "api/gpubind.h"
#include "api/self.hpp"
#include "common/lock.hpp"
#include "os/files.hpp"

#include <memory>

// The result that gpubind.h declares, and that callers see only through a pointer.
struct gpubind_result {
  gpubind_status status = GPUBIND_ERROR;
  std::string text; // the answer's fields; the pointers below point into it
  const char* message = "";
  const char* json = "";
  std::vector<gpubind_rank> ranks = {};
};

namespace gpubind {

// The command's answer, or an error of the library's own in the same form.
struct Reply {
  gpubind_status status = GPUBIND_OK;
  std::string fields = {};
  Descriptor lease = Descriptor();
};

Reply failure(gpubind_status status, std::string_view message);

// Guards the environment variables, and what library.cpp remembers of the current binding. A fork
// waits for this mutex, so that the child never finds a change half made.
extern Mutex state_mutex;

// Runs `gpubind --ask library`, and returns its answer. tools/cli/library_question.cpp explains
// `verb`, `lease` and `since`. The command is started with the variables, CPUs and memory policy in
// `as`, and so plans for a process that is in that state.
Reply ask_command(const char* verb, const std::vector<std::string>& options, const State& as,
                  int lease = -1, int64_t since = 0);

// Returns the state that the reply gives to a process whose state was `before`.
State state_after(State before, const Reply& reply);

std::unique_ptr<gpubind_result> make_result(const Reply& reply);

} // namespace gpubind
