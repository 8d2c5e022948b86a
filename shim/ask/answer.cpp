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

// Buffers for paths. They are mapped, because they are too large for the stack of some threads.
using Paths = Pages<std::array<char, PATH_MAX>>;

// The command is found relative to the shim, so that an installed tree can be moved. The three
// places are those of an installed tree, of a build directory, and of files copied into one folder.
const char* find_command(const Paths& paths) {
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

// An answer holds the changed variables, and may repeat all the words of the command.
size_t room_for_answer(Words command) {
  size_t size = size_t{1024} * 1024;
  for (const std::string_view word : command)
    size += key::argument.size() + word.size() + 2;
  return size;
}

} // namespace

size_t count_entries(const char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr)
    ++count;
  return count;
}

CommandAnswer::CommandAnswer(Words question, Words command, const char* const* environment)
    : buffer_(room_for_answer(command), MAP_SHARED) {
  const Paths paths(2);
  const char* path = find_command(paths);
  if (path == nullptr) {
    problem_ = "the gpubind program is not beside libgpubind.so (install the two together)";
    return;
  }
  const std::array front{"gpubind", ask_flag};
  const auto preloads = Variables(environment).get("LD_PRELOAD");
  const Pages<const char*> words(front.size() + question.size() + command.size() + 1);
  const Pages<const char*> variables(count_entries(environment) + 1);
  const Pages<char> marked(job_variable_mark.size() +
                           sizeof "LD_PRELOAD=" + preloads.value_or("").size());
  if (!buffer_ || !words || !variables || !marked)
    return;

  const char** word = words.items().data();
  for (const Words part : {Words(front), question, command})
    word = std::ranges::copy(part, word).out;

  // The command must know the job's LD_PRELOAD, but must not load the libraries in it.
  const char** end = copy_environment(environment, variables.items().data(), [](const char* entry) {
    return !Variables::defines(entry, "LD_PRELOAD");
  });
  if (Writer entry(marked.items()); preloads)
    *end = (entry << job_variable_mark << "LD_PRELOAD=" << *preloads).c_str();

  const ChildOutput output =
      run_child({path, words.items().data(), variables.items().data(), buffer_.items()});
  lease_ = output.descriptor;
  if (find_value(output.text, key::end))
    fields_ = output.text;
  else
    broke_off_while_leasing_ = find_value(output.text, key::leasing).has_value();
}

std::string_view CommandAnswer::record_text() const {
  std::string_view text;
  for_each_value(fields_, key::set, [&](std::string_view assignment) {
    if (take_field(assignment, '=') == record_variable)
      text = assignment;
  });
  return text;
}

const Record& current_record() {
  if (const Record* record = known_record())
    return *record;
  const std::array question{"running"};
  const CommandAnswer answer(question, {}, environ);
  if (const Record* record = adopt_record(answer.record_text()))
    return *record;

  static constinit std::atomic<bool> warned;
  if (!warned.exchange(true) && !Variables(environ).get(site_mode_variable))
    say("warning", answer.problem(), ", so this process is not moved next to its GPU");
  // Peer access needs no plan, so the process still gets a record that holds that one option.
  std::array<char, 32> buffer{};
  Writer bare(buffer);
  bare << "v1;peer="
       << word_for(parse_mode<PeerMode>(Variables(environ).text("GPUBIND_PEER"))
                       .value_or(PeerMode::automatic));
  static constinit const Record none{};
  const Record* record = adopt_record(bare.text());
  return record != nullptr ? *record : none;
}

} // namespace gpubind
