#include "startup/restart.hpp"

#include "ask/answer.hpp"
#include "common/build_config.hpp"
#include "common/kernel.hpp"
#include "common/rank.hpp"
#include "common/undo_record.hpp"
#include "process/state.hpp"

#include <sys/auxv.h>
#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

// Whether the answer sets or removes the variable that this entry of the environment defines.
bool is_replaced(const char* entry, std::string_view fields) {
  bool found = false;
  for (const std::string_view change : {key::set, key::unset})
    for_each_value(fields, change, [&](std::string_view value) {
      found = found || Variables::defines(entry, take_field(value, '='));
    });
  return found;
}

} // namespace

Words restart_arguments(Words command) {
  const char* path = executed_path();
  struct stat named {};
  struct stat running {};
  // AT_BASE is 0 if the user ran the dynamic loader itself, as in `ld.so OPTIONS ./a.out`. The
  // loader has removed its own options from the arguments, so we cannot repeat that command.
  if (path == nullptr || getauxval(AT_BASE) == 0 || !read_status(path, named))
    return {};
  if (!read_status("/proc/self/exe", running) ||
      (named.st_dev == running.st_dev && named.st_ino == running.st_ino))
    return command;
  // The executed file is not the one that runs, so it is a script. The kernel has put the script's
  // interpreter, and perhaps an argument for it, in front. We drop those, since it will add them
  // again.
  const auto script = std::ranges::find(command.subspan(1), std::string_view(path));
  return {script, command.end()};
}

void restart(Words arguments, const char* const* environment, std::string_view fields) {
  const size_t field_count = std::ranges::count(fields, '\0');
  const Pages<const char*> entries(count_entries(environment) + field_count + 1);
  const Pages<const char*> new_arguments(field_count + 1);
  if (!entries || !new_arguments || arguments.empty())
    return;
  const char** entry = copy_environment(environment, entries.items().data(),
                                        [&](const char* old) { return !is_replaced(old, fields); });
  for_each_value(fields, key::set, [&](std::string_view value) { *entry++ = value.data(); });
  const char** word = new_arguments.items().data();
  for_each_value(fields, key::argument, [&](std::string_view value) { *word++ = value.data(); });
  if (new_arguments.items()[0] != nullptr)
    arguments = new_arguments.items();

  const Variables next(entries.items().data());
  const auto undo = read_undo_record(next);
  const auto program = find_value(fields, key::program);
  if (program || !find_rank(next, parse_record(next.text(record_variable)).value_or(Record{}).seen,
                            undo ? undo->seen : ""))
    execve(program ? program->data() : executed_path(), const_cast<char* const*>(arguments.data()),
           const_cast<char* const*>(entries.items().data()));
}

std::string_view as_field(const Writer& text) {
  return {text.c_str(), text.text().size() + 1};
}

void leave_preload(Words command, const char* const* environment) {
  std::string_view preloads = Variables(environment).text("LD_PRELOAD");
  const Pages<char> buffer(preloads.size() + sizeof "unset LD_PRELOAD=");
  if (!buffer)
    return;
  Writer change(buffer.items());
  change << key::set << " LD_PRELOAD=";
  bool has_shim = false;
  std::string_view separator;
  // The loader splits LD_PRELOAD at colons and at spaces.
  while (!preloads.empty())
    for (std::string_view paths = take_field(preloads, ':'); !paths.empty();)
      if (const std::string_view path = take_field(paths, ' '); base_name(path) == shim_name)
        has_shim = true;
      else if (!path.empty())
        change << std::exchange(separator, ":") << path;
  if (separator.empty()) {
    change = Writer(buffer.items());
    change << key::unset << " LD_PRELOAD";
  }
  if (has_shim)
    restart(restart_arguments(command), environment, as_field(change));
}

void mark_multi_prog_step(Words command, const char* const* environment) {
  std::array<char, 32> buffer{};
  Writer change(buffer);
  change << key::set << " " << multi_prog_variable << "=1";
  if (!Variables(environment).get(multi_prog_variable))
    restart(restart_arguments(command), environment, as_field(change));
}

} // namespace gpubind
