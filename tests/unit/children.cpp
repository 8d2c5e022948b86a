// Running a child: its output, how it ends, and that it is never left behind.

#include "os/child.hpp"
#include "planner/error.hpp"

#include <catch2/catch.hpp>
#include <sys/wait.h>
#include <unistd.h>

using namespace gpubind;
using namespace std::chrono_literals;

namespace {

ChildResult run_script(const std::string& script, std::chrono::milliseconds limit = 60s) {
  return run_child({{"sh", "-c", script}, Environment(environ)}, limit);
}

bool has_no_child() {
  return waitpid(-1, nullptr, WNOHANG) < 0 && errno == ECHILD;
}

} // namespace

TEST_CASE("a child's output, its last error and its exit status come back") {
  const ChildResult result = run_script("seq 100000; echo first >&2; echo last >&2; exit 3");
  CHECK(std::ranges::count(result.output, '\n') == 100000);
  CHECK(result.last_error() == "last");
  CHECK(result.exit_status == 3);
  CHECK(run_script("kill -KILL $$").signal == SIGKILL);
}

TEST_CASE("a child that hangs is killed and reaped") {
  CHECK(run_script("exec sleep 600", 10ms).timed_out);
  CHECK(has_no_child());
}

TEST_CASE("a child's exit status is not lost where SIGCHLD is ignored, and it stays ignored") {
  std::signal(SIGCHLD, SIG_IGN);
  const int status = run_script("exit 7").exit_status;
  CHECK(std::signal(SIGCHLD, SIG_DFL) == SIG_IGN);
  CHECK(status == 7);
}

TEST_CASE("a program that cannot be started is an error that names it") {
  CHECK_THROWS_WITH(run_child({{"/no/such/program"}, {}}, 1s), Catch::Contains("/no/such/program"));
  CHECK(has_no_child());
}
