#include "ask/answer.hpp"

#include "ask/child.hpp"
#include "common/build_config.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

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

// `gpubind VERB -- PATH ARGUMENT...`
struct LauncherCall {
  LauncherCall(const char* verb, const char* path, Words arguments) : words(arguments.size() + 5) {
    if (!words)
      return;
    launcher = find_launcher(paths);
    const std::array front{"gpubind", verb, "--", path};
    std::ranges::copy(arguments, std::ranges::copy(front, words.items().data()).out);
  }

  Paths paths{2};
  Pages<const char*> words;
  const char* launcher = nullptr;
};

constexpr std::string_view end_of_changes{"\0\0", 2};

bool is_whole_answer(std::string_view text) {
  return text.ends_with(end_of_changes) || text == stop_answer || text == resume_answer;
}

} // namespace

size_t count_entries(const char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr)
    ++count;
  return count;
}

void resume_in_launcher(const char* path, Words arguments, const char* const* environment) {
  // In the launcher, such a path would name the launcher.
  if (const LauncherCall call("resume", path, arguments);
      call.launcher != nullptr && !std::string_view(path).starts_with("/proc/"))
    execve(call.launcher, const_cast<char* const*>(call.words.items().data()),
           const_cast<char* const*>(environment));
}

Answer::Answer(const char* path, Words command, const char* const* environment)
    : text_(max_answer_size, MAP_SHARED) {
  const LauncherCall call("record", path, command);
  const Pages<const char*> variables(count_entries(environment) + 1);
  if (call.launcher == nullptr)
    problem_ = "the gpubind program is not beside libgpubind.so (install the two together)";
  if (call.launcher == nullptr || !text_ || !variables)
    return;
  copy_environment(environment, variables.items().data(),
                   [](const char* entry) { return !Variables::defines(entry, "LD_PRELOAD"); });
  whole_ = run_child({call.launcher, call.words.items().data(), variables.items().data(),
                      text_.items(), is_whole_answer});
  if (whole_.ends_with(end_of_changes))
    changes_ = {whole_.data(), whole_.size() - 1};
}

const Record& current_record() {
  if (const Record* record = known_record())
    return *record;
  const Answer answer(nullptr, {}, environ);
  if (const Record* record = adopt_record(answer.record_text()))
    return *record;

  static constinit std::atomic<bool> warned;
  if (!warned.exchange(true) && !Variables(environ).get(site_mode_variable))
    say("warning", answer.problem(), ", so this process is not moved next to its GPU");
  std::array<char, 32> buffer{};
  Writer bare(buffer);
  bare << "v1;peer="
       << word_for(parse_mode<PeerMode>(Variables(environ).text("GPUBIND_PEER"))
                       .value_or(PeerMode::automatic));
  static constinit const Record none{};
  const Record* record = adopt_record(bare.text());
  return record != nullptr ? *record : none;
}

std::string_view Answer::record_text() const {
  for (std::string_view rest = changes_; !rest.empty();)
    if (std::string_view entry = take_field(rest, '\0'); take_field(entry, '=') == record_variable)
      return entry;
  return {};
}

} // namespace gpubind
