// `gpubind fix`.

#include "commands/commands.hpp"

namespace gpubind {

int fix_command(Invocation& /*call*/) {
  fail("this build has no `gpubind fix`; use a later one");
}

} // namespace gpubind
