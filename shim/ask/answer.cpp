#include "ask/answer.hpp"

#include "ask/child.hpp"
#include "common/build_config.hpp"
#include "interpose/loader.hpp"

#include <climits>
#include <cstdlib>
#include <unistd.h>

namespace gpubind {
namespace {

constexpr size_t max_answer_size = size_t{1024} * 1024;

// Two paths, which are too long for the stack of some threads.
using Paths = Pages<std::array<char, PATH_MAX>>;

// Relative to the shim, so that an installed tree can be moved: installed, built, or copied.
const char* find_launcher(const Paths& paths) {
  if (!paths || realpath(own_path(), paths.items()[0].data()) == nullptr)
    return nullptr;
  std::string_view directory = paths.items()[0].data();
  directory.remove_suffix(base_name(directory).size());
  for (const char* place : {bindir_from_libdir, "../launcher", "."}) {
    Writer path(paths.items()[1]);
    path << directory << place << "/gpubind";
    if (access(path.c_str(), X_OK) == 0)
      return path.c_str();
  }
  return nullptr;
}

bool is_whole_answer(std::string_view text) {
  return text.ends_with(std::string_view("\0\0", 2)) || text == stop_answer;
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
  const Paths paths(2);
  const char* launcher = find_launcher(paths);
  const Pages<const char*> words(arguments.size() + 5);
  // In the launcher, such a path would name the launcher.
  if (arguments.empty() || !words || launcher == nullptr ||
      std::string_view(path).starts_with("/proc/"))
    return;
  const char** argv = words.items().data();
  std::ranges::copy(arguments,
                    std::ranges::copy(std::array{"gpubind", "resume", "--", path}, argv).out);
  execve(launcher, const_cast<char* const*>(argv), const_cast<char* const*>(environment));
}

Answer::Answer(std::span<const char* const> command, const char* const* environment)
    : text_(max_answer_size, MAP_SHARED) {
  const Paths paths(2);
  const char* launcher = find_launcher(paths);
  if (launcher == nullptr) {
    problem_ = "the gpubind program is not beside libgpubind.so (install the two together)";
    return;
  }
  const Pages<const char*> words(command.size() + count_entries(environment) + 5);
  if (!text_ || !words)
    return;
  const char** argv = words.items().data();
  const char** end = std::ranges::copy(std::array{"gpubind", "record", "--"}, argv).out;
  const char** envp = std::ranges::copy(command, end).out + 1;
  copy_environment(environment, envp,
                   [](const char* entry) { return !Variables::defines(entry, "LD_PRELOAD"); });
  const std::string_view text = run_child({launcher, argv, envp, text_.items(), is_whole_answer});
  stop_ = text == stop_answer;
  if (!stop_ && is_whole_answer(text))
    changes_ = {text.data(), text.size() - 1};
}

std::string_view Answer::record_text() const {
  for (std::string_view rest = changes_; !rest.empty();)
    if (std::string_view entry = take_field(rest, '\0'); take_field(entry, '=') == record_variable)
      return entry;
  return {};
}

} // namespace gpubind
