#include "os/tools_helper.hpp"

#include "common/record.hpp"
#include "os/installed.hpp"
#include "planner/error.hpp"

#include <unistd.h>

namespace gpubind {

std::vector<std::string> helper_command(const std::vector<std::string>& words) {
  std::vector<std::string> command{tools_file(), std::string(helper_flag)};
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

ChildResult run_helper(const std::vector<std::string>& words, std::chrono::milliseconds limit) {
  ChildSetup setup{helper_command(words), Environment(environ)};
  setup.environment.set(disable_variable, "1");
  setup.input = STDIN_FILENO; // for `--topology /dev/stdin`
  ChildResult result = run_child(setup, limit);
  if (result.exit_status == exit_not_found) // the dynamic loader exits with this status
    fail("gpubind-tools does not start (", result.last_error(),
         "); install hwloc 2, libnuma and PCRE2 ", "(Debian: libhwloc15 libnuma1 libpcre2-8-0)");
  result.output.erase(0, result.output.find('\0') + 1);
  return result;
}

} // namespace gpubind
