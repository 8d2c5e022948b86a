// What the shim must do before a program starts. It reads nothing but its arguments.
#pragma once

#include "common/record.hpp"

namespace gpubind {

enum class Start {
  as_it_is,
  bind,   // a rank that is not yet bound: ask `gpubind record`
  resume, // gpubind planned for a wrapper, and this program needs another plan: become
          // `gpubind resume -- PATH ARGUMENTS...`, which executes it again
};

// `record` is the inherited one, or null.
Start decide_start(Variables variables, std::span<const char* const> command, const Record* record);

} // namespace gpubind
