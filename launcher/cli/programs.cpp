// `gpubind selftest` and `gpubind compare`: each hands over to the program that is installed for
// it.

#include "cli/commands.hpp"
#include "launch/exec.hpp"
#include "os/files.hpp"
#include "os/installed.hpp"

namespace gpubind {
namespace {

std::string find_installed(std::string_view folder, std::string_view name) {
  const std::string self = own_program();
  std::string path = private_file(name);
  if (path.empty()) // as in a build directory
    path = real_path(cat(directory_of(self), "/", folder, "/", name));
  if (path.empty())
    fail("lib/gpubind/", name, " is not installed with ", self, "; install the whole of gpubind");
  return path;
}

} // namespace

int selftest_command(Invocation& call) {
  const std::string path = find_installed("selftest", "selftest");
  // The selftest is no rank, even in a job, and must see the node without the shim.
  Environment environment = call.inherited;
  environment.set(disable_variable, "1");
  become(path,
         {path, call.request.json ? "json" : "text", own_program(), cat(call.request.timeout)},
         environment);
}

int compare_command(std::span<char* const> argv) {
  std::vector<std::string> words(argv.begin(), argv.end());
  words[0] = own_program();
  become(find_installed("compare", "gpubind-compare"), words, Environment(environ));
}

} // namespace gpubind
