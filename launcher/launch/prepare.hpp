// Gets everything ready for executing a program. `gpubind -- command`, `--dry-run` and the shim's
// question all go through these two steps, so they cannot disagree.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// A program that is about to be executed, and what it is to be given.
struct Launch {
  std::string path;
  std::vector<std::string> command;
  Environment environment = {};

  // There is no decision if the command only passes the options on to the ranks that it starts.
  std::optional<Decision> decision = {};
  Remarks remarks = {};
};

// Plans for the target, and fills in the rest of the launch. This may take a lease, but it changes
// nothing in this process. A job launcher's command may get more arguments.
void prepare_launch(Launch& launch, const Invocation& call, const Target& target);

// Gives this process the CPUs and the memory policy of the launch, and writes the log's first line.
void bind_for_launch(Launch& launch, const Invocation& call, const Target& target);

// Returns the name by which messages call the program.
std::string_view name_of(const Program& program);

} // namespace gpubind
