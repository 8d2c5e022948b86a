// `gpubind selftest`: hands over to the program that is installed for it.

#include "cli/commands.hpp"
#include "launch/exec.hpp"
#include "os/files.hpp"
#include "os/installed.hpp"

namespace gpubind {

int selftest_command(Invocation& call) {
  const std::string self = own_program();
  std::string path = private_file("selftest");
  if (path.empty()) // as in a build directory
    path = real_path(directory_of(self) + "/selftest/selftest");
  if (path.empty())
    fail("lib/gpubind/selftest is not installed with ", self, "; install the whole of gpubind");
  // The selftest is no rank, even in a job, and must see the node without the shim.
  Environment environment = call.inherited;
  environment.set("GPUBIND_DISABLE", "1");
  become(path, {path, call.request.json ? "json" : "text", self, cat(call.request.timeout)},
         environment);
}

} // namespace gpubind
