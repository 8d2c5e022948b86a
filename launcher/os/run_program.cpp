#include "os/child.hpp"

#include "os/files.hpp"
#include "planner/error.hpp"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

using std::chrono::steady_clock;

// The end of the child that writes, and what has come out of the other.
struct Capture {
  Descriptor reader;
  Descriptor writer;
  std::string text;

  Capture() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
      fail("cannot make a pipe: ", std::strerror(errno), "; raise the limit on open files");
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
    fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  }

  void drain() {
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = read(reader.get(), block.data(), block.size())) > 0;)
      text.append(block.data(), count);
    text.erase(0, text.size() - std::min(text.size(), mebibyte));
  }
};

// Other threads are running, so nothing here may allocate.
[[noreturn]] void be_child(char* const* argv, char* const* variables, int out, int errors) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  if (const int null = open("/dev/null", O_RDONLY | O_CLOEXEC); null >= 0)
    dup2(null, STDIN_FILENO);
  dup2(out, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  execvpe(argv[0], argv, variables);
  write_all(STDERR_FILENO, argv[0]);
  write_all(STDERR_FILENO, " cannot be run");
  _exit(exit_not_found);
}

std::string last_line(std::string_view text) {
  constexpr size_t longest = 300;
  text = trim(text);
  return std::string(text.substr(text.rfind('\n') + 1, longest));
}

} // namespace

Ending run_program(const std::vector<std::string>& command, const Environment& environment,
                   std::chrono::seconds limit) {
  const std::vector<char*> argv = argv_of(command);
  Capture out;
  Capture errors;
  const pid_t child = fork();
  if (child < 0)
    fail("cannot start a process: ", std::strerror(errno), "; raise the limit on processes");
  if (child == 0)
    be_child(argv.data(), environment.array(), out.writer.get(), errors.writer.get());

  // The pipes stay open here, since a loader's workers may hold them past the program's end.
  const auto deadline = steady_clock::now() + limit;
  Ending ending;
  int status = 0;
  for (bool running = true; running && !ending.timed_out;) {
    std::array<pollfd, 2> events{{{out.reader.get(), POLLIN, 0}, {errors.reader.get(), POLLIN, 0}}};
    poll(events.data(), events.size(), 5);
    running = waitpid(child, &status, WNOHANG) == 0;
    ending.timed_out = running && steady_clock::now() > deadline;
    out.drain();
    errors.drain();
  }
  for (const std::string_view line : split(out.text, '\n'))
    ending.lines.emplace_back(line);
  if (ending.timed_out) {
    // A process stuck in a driver may never die, so it is not waited for.
    kill(-child, SIGKILL);
    ending.complaint = cat("no answer in ", limit.count(), " s");
  } else if (WIFSIGNALED(status)) {
    ending.complaint = cat("a crash (", strsignal(WTERMSIG(status)), ")");
  } else if (WEXITSTATUS(status) != 0) {
    ending.complaint = last_line(errors.text);
    if (ending.complaint.empty())
      ending.complaint = cat("exit status ", WEXITSTATUS(status));
  }
  return ending;
}

} // namespace gpubind
