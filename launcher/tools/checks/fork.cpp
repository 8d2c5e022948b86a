#include "tools/checks/fork.hpp"

#include "os/files.hpp"
#include "planner/error.hpp"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

// The end of the output says how the work ended. The exit status cannot: it is lost when the
// caller inherited an ignored SIGCHLD.
constexpr char error_mark = '\x01';
constexpr char end_mark = '\x02';

[[noreturn]] void be_child(const std::function<void(const Send&)>& work, int pipe) {
  pipe = fcntl(pipe, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  detach_descriptors({pipe});
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  try {
    work([pipe](std::string_view text) { write_all(pipe, text); });
  } catch (const std::exception& error) {
    write_all(pipe, cat(error_mark, error.what()));
  }
  write_all(pipe, {&end_mark, 1});
  _exit(0);
}

// Returns false if time ran out first.
bool collect(int pipe, std::chrono::milliseconds limit, std::string& output) {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + limit;
  std::array<char, 4096> block{};
  while (!output.ends_with(end_mark)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
    if (left.count() <= 0)
      return false;
    pollfd event{pipe, POLLIN, 0};
    if (poll(&event, 1, static_cast<int>(left.count())) <= 0)
      continue;
    const ssize_t count = read(pipe, block.data(), block.size());
    if (count == 0)
      break;
    output.append(block.data(), std::max<ssize_t>(count, 0));
  }
  return true;
}

} // namespace

static int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

ForkResult run_in_child(const std::function<void(const Send&)>& work,
                        std::chrono::milliseconds limit) {
  std::array<int, 2> ends{-1, -1};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0)
    fail("cannot start a helper process: ", std::strerror(errno),
         "; raise the limits on processes and open files");
  if (child == 0)
    be_child(work, ends[1]);
  close(ends[1]);
  const Descriptor pipe(ends[0]);

  ForkResult result;
  if (!collect(pipe.get(), limit, result.output)) {
    // A process stuck in a driver may never die, so it is not waited for.
    kill(child, SIGKILL);
    result.end = ForkResult::End::timed_out;
    return result;
  }
  const int status = wait_for(child);
  result.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (result.output.ends_with(end_mark)) {
    result.end = ForkResult::End::finished;
    result.output.pop_back();
    if (const size_t mark = result.output.find(error_mark); mark != std::string::npos) {
      result.error = result.output.substr(mark + 1);
      result.output.resize(mark);
    }
  }
  return result;
}

} // namespace gpubind
