#include "process/ask.hpp"

#include "base/build_config.hpp"
#include "process/loader.hpp"

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace gpubind {
namespace {

constexpr size_t max_answer_size = size_t{1024} * 1024;

using Path = std::array<char, PATH_MAX>;

// Relative to the shim, so that an installed tree can be moved: installed, built, or copied.
bool find_launcher(Path& found) {
  Path own{};
  if (realpath(own_path(), own.data()) == nullptr)
    return false;
  std::string_view directory = own.data();
  directory.remove_suffix(base_name(directory).size());
  for (const char* place : {bindir_from_libdir, "../launcher", "."}) {
    Writer path(found);
    path << directory << place << "/gpubind";
    if (access(path.c_str(), X_OK) == 0)
      return true;
  }
  return false;
}

pid_t spawn(const char* launcher, std::span<const char* const> command,
            const char* const* environment, int output) {
  const Pages<const char*> words(command.size() + count_entries(environment) + 5);
  if (!words)
    return -1;
  const char** argv = words.items().data();
  const char** end = std::ranges::copy(std::array{"gpubind", "record", "--"}, argv).out;
  const char** envp = std::ranges::copy(command, end).out + 1;
  copy_environment(environment, envp,
                   [](const char* entry) { return !Variables::defines(entry, "LD_PRELOAD"); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  pid_t child = -1;
  const int error = posix_spawn(&child, launcher, &actions, nullptr, const_cast<char* const*>(argv),
                                const_cast<char* const*>(envp));
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? child : -1;
}

// Stops at the end mark, since a process that another thread forks may hold the pipe open.
std::string_view read_answer(int pipe, std::span<char> buffer) {
  constexpr std::string_view end_mark("\0\0", 2);
  std::string_view text(buffer.data(), 0);
  while (text.size() < buffer.size() && !text.ends_with(end_mark) && text != stop_answer) {
    const ssize_t count = read(pipe, buffer.data() + text.size(), buffer.size() - text.size());
    if (count == 0 || (count < 0 && errno != EINTR))
      break;
    text = {buffer.data(), text.size() + std::max<ssize_t>(count, 0)};
  }
  return text.ends_with(end_mark) || text == stop_answer ? text : "";
}

} // namespace

size_t count_entries(const char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr)
    ++count;
  return count;
}

void resume_in_launcher(const char* path, std::span<const char* const> arguments,
                        const char* const* environment) {
  Path launcher{};
  const Pages<const char*> words(arguments.size() + 5);
  if (arguments.empty() || !words || !find_launcher(launcher))
    return;
  const char** argv = words.items().data();
  std::ranges::copy(arguments,
                    std::ranges::copy(std::array{"gpubind", "resume", "--", path}, argv).out);
  execve(launcher.data(), const_cast<char* const*>(argv), const_cast<char* const*>(environment));
}

Answer::Answer(std::span<const char* const> command, const char* const* environment)
    : text_(max_answer_size) {
  Path launcher{};
  if (!find_launcher(launcher)) {
    problem_ = "the gpubind program is not beside libgpubind.so (install the two together)";
    return;
  }
  std::array<int, 2> ends{};
  if (!text_ || pipe2(ends.data(), O_CLOEXEC) != 0)
    return;
  const pid_t child = spawn(launcher.data(), command, environment, ends[1]);
  close(ends[1]);
  const std::string_view text = read_answer(ends[0], text_.items());
  close(ends[0]);
  while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  stop_ = text == stop_answer;
  if (!stop_ && !text.empty())
    changes_ = {text.data(), text.size() - 1};
}

std::string_view Answer::record_text() const {
  for (std::string_view rest = changes_; !rest.empty();)
    if (std::string_view entry = take_field(rest, '\0'); take_field(entry, '=') == record_variable)
      return entry;
  return {};
}

} // namespace gpubind
