// `gpubind selftest`.

#include "commands/commands.hpp"

namespace gpubind {

int selftest_command(Invocation& /*call*/) {
  fail("this build has no `gpubind selftest`; use a later one");
}

} // namespace gpubind
