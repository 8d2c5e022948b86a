// The one way in which the launcher starts another process.
#pragma once

#include "planner/environment.hpp"

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace gpubind {

struct ChildSetup {
  std::vector<std::string> command;
  Environment environment;

  // The file to execute. If it is empty, the command's first word is looked up on the PATH.
  std::string path = {};

  // The descriptors that become the child's stdin, stdout and stderr. -1 stands for /dev/null.
  int input = -1;
  int output = -1;
  int errors = -1;

  // Gives the child a process group of its own, so that killing it also kills what it has started.
  bool own_group = false;

  // The signals that are blocked in the child. By default it inherits the caller's.
  std::optional<sigset_t> blocked_signals = {};
};

// A running child. If it is still running when this object is destroyed, it is killed and reaped,
// so that the program which gpubind becomes never inherits a zombie.
//
// It is started with posix_spawn, which copies no memory and is safe beside other threads.
class Child {
public:
  // Throws an Error if the program cannot be started.
  explicit Child(const ChildSetup& setup);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Each returns the status that waitpid gives. `try_wait` returns nothing while the child runs.
  // The status is 0 if this process ignores SIGCHLD, because the kernel then discards it.
  int wait();
  std::optional<int> try_wait();

  void kill();

private:
  std::optional<int> reap(int options);

  pid_t pid_ = 0;
  bool own_group_;
  std::optional<int> status_;
};

struct ChildResult {
  std::string output; // all that it wrote to stdout
  std::string errors; // the end of what it wrote to stderr
  int exit_status = 0;
  int signal = 0; // the signal that ended it, or 0
  bool timed_out = false;

  [[nodiscard]] bool succeeded() const { return exit_status == 0 && signal == 0 && !timed_out; }

  // The last line that the child wrote to stderr, which usually says why it failed.
  [[nodiscard]] std::string last_error() const;
};

// Runs a child to its end and collects its stdout and stderr. A child that is still running at the
// time limit is killed.
ChildResult run_child(ChildSetup setup, std::chrono::milliseconds limit);

// Returns pointers to the words, followed by a null pointer, as execve takes them.
inline std::vector<char*> argv_of(const std::vector<std::string>& words) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return argv;
}

// Points the standard descriptors at /dev/null, and closes all others except those in `keep`.
void detach_descriptors(const std::vector<int>& keep);

} // namespace gpubind
