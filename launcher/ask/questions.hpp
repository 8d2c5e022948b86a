// The questions of common/protocol.hpp that `gpubind` answers by itself. `words` are the arguments
// that follow the question's name.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// The shim's two questions. An error is thrown on to `main`, which prints it to the job's stderr.
void answer_start(Words words);
void answer_running();

// The plugins' two questions. An error goes into the answer.
void answer_options(Words words);
void answer_task(Words words);

} // namespace gpubind
