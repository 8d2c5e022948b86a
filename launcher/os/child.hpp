// Child processes, each under a time limit.
#pragma once

#include "planner/environment.hpp"

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gpubind {

struct ChildResult {
  enum class End { finished, crashed, timed_out };
  End end = End::crashed;
  int signal = 0;     // of a crash, where known
  std::string output; // all that the work sent before it ended
  std::string error;  // the text of the exception that it threw, if any
};

using Send = std::function<void(std::string_view)>;

// Forks, so that a library which crashes, hangs or starts threads does so out of the way of the
// program that gpubind is about to become. The child's stdout and stderr are discarded.
ChildResult run_in_child(const std::function<void(const Send&)>& work,
                         std::chrono::milliseconds limit);

struct Ending {
  std::vector<std::string> lines; // of its stdout
  std::string complaint; // empty if it exited with 0; otherwise how it ended, and its last words
  bool timed_out = false;
};

// Runs another program to its end, or to the time limit. It is safe beside other threads.
Ending run_program(const std::vector<std::string>& command, const Environment& environment,
                   std::chrono::seconds limit);

// Starts a program with `input` as its stdin, and with no output. Returns 0 and sets errno if it
// cannot. Unlike a fork, this copies no memory and is safe beside other threads.
pid_t spawn(const std::string& path, const std::vector<std::string>& command,
            const Environment& environment, int input);

// Returns the child's status as waitpid gives it.
int wait_for(pid_t child);

// Pointers to the words and then a null, as execve takes them.
inline std::vector<char*> argv_of(const std::vector<std::string>& words) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return argv;
}

// Points the standard descriptors at /dev/null and closes all others but those in `keep`.
void detach_descriptors(const std::vector<int>& keep);

} // namespace gpubind
