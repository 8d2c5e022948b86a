// Runs a child to its end under a time limit, and collects what it prints.

#include "os/child.hpp"

#include "os/files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

// A pipe from the child, and the text that has come through it so far.
struct Capture : Pipe {
  std::string text;

  Capture() : Pipe(make_pipe()) {}

  // Reads what is waiting in the pipe, and closes the pipe once the child has closed its end. If a
  // child prints more than `limit` bytes, only the last `limit` are kept.
  void read_some(size_t limit) {
    // One read takes all that the pipe can hold, so nothing is left in it after the child's end.
    std::string block(std::max(fcntl(reader.get(), F_GETPIPE_SZ), 0), '\0');
    const ssize_t count = read(reader.get(), block.data(), block.size());
    if (count == 0)
      reader = Descriptor();
    text.append(block, 0, std::max<ssize_t>(count, 0));
    text.erase(0, text.size() - std::min(text.size(), limit));
  }
};

// A job may start gpubind with SIGCHLD ignored, and the kernel then discards the exit status of
// every child. So this object gives the signal its default action for as long as it lives. It then
// restores the earlier action, because the user's program must inherit what the job has set.
class KeepsExitStatus {
public:
  KeepsExitStatus() : earlier_(std::signal(SIGCHLD, SIG_DFL)) {}
  KeepsExitStatus(const KeepsExitStatus&) = delete;
  KeepsExitStatus& operator=(const KeepsExitStatus&) = delete;
  ~KeepsExitStatus() { std::signal(SIGCHLD, earlier_); }

private:
  void (*earlier_)(int);
};

} // namespace

std::string ChildResult::last_error() const {
  const std::string_view text = trim(errors);
  return std::string(text.substr(text.rfind('\n') + 1));
}

ChildResult run_child(ChildSetup setup, std::chrono::milliseconds limit) {
  using std::chrono::steady_clock;
  const KeepsExitStatus keeps_exit_status;
  Capture output;
  Capture errors;
  setup.output = output.writer.get();
  setup.errors = errors.writer.get();
  Child child(setup);
  output.writer = Descriptor();
  errors.writer = Descriptor();

  // The end of the pipes does not tell that the child has ended: a process that it leaves behind,
  // such as a data loader, may hold them open. So the child is checked on at short intervals.
  const auto deadline = steady_clock::now() + limit;
  std::optional<int> status;
  while (!status && steady_clock::now() < deadline) {
    std::array<pollfd, 2> pipes{
        {{output.reader.get(), POLLIN, 0}, {errors.reader.get(), POLLIN, 0}}};
    poll(pipes.data(), pipes.size(), output.reader || errors.reader ? 20 : 1);
    status = child.try_wait();
    output.read_some(16 * mebibyte);
    errors.read_some(mebibyte);
  }
  return {.output = std::move(output.text),
          .errors = std::move(errors.text),
          .exit_status = status && WIFEXITED(*status) ? WEXITSTATUS(*status) : 0,
          .signal = status && WIFSIGNALED(*status) ? WTERMSIG(*status) : 0,
          .timed_out = !status};
}

} // namespace gpubind
