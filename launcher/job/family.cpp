#include "job/family.hpp"

#include "common/undo_record.hpp"
#include "os/child.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

// Returns the name of the script or module that a Python command runs, or the text after `-c`.
// Returns an empty string if the command is not Python. The directory and `.__main__` are removed,
// so that a script and its copies compare equal: Lightning starts the copies with the script's full
// path, or with `package.__main__` in place of `package`.
std::string python_script_of(Words command) {
  if (command.empty() || !is_python(command[0]))
    return "";
  for (size_t at = 1; at < command.size(); ++at) {
    const std::string_view word = command[at];
    if (word == "-W" || word == "-X") // these options take the next word as their value
      ++at;
    else if (!word.starts_with('-'))
      return replace_all(base_name(word), ".__main__", "");
  }
  return "";
}

std::string python_script_of(pid_t process) {
  const std::vector<std::string> command = read_command(process);
  return python_script_of(Words(argv_of(command)).first(command.size()));
}

} // namespace

bool belongs_to_copying_script(const Rank& rank, Words command, Ancestors& ancestors) {
  const auto starter = rank.is_bare ? find_starter(rank, ancestors) : std::nullopt;
  if (!starter)
    return false;
  const pid_t parent = ancestors.at(starter->depth)->process.pid;
  const std::string script = python_script_of(parent);
  // A child that the script has only forked has the same command as a copy. But /proc shows it with
  // the variables that the script started with, so it has no LOCAL_RANK there.
  const auto is_copy = [&](pid_t child) {
    return python_script_of(child) == script &&
           read_environment(child).value_or(Environment{}).has(rank.launcher->rank_variable);
  };
  return !script.empty() &&
         (python_script_of(command) == script || std::ranges::any_of(children_of(parent), is_copy));
}

std::vector<Process> ancestors_in_binding(Ancestors& ancestors, std::string_view undo_text) {
  std::vector<Process> found;
  while (const Ancestor* ancestor = ancestors.at(found.size())) {
    if (!ancestor->environment || ancestor->environment->text(undo_variable) != trim(undo_text))
      break;
    found.push_back(ancestor->process);
  }
  return found;
}

bool has_loaded_gpu_driver(const Process& process) {
  const std::string maps = read_attribute(process_path(process.pid, "maps"), 64 * mebibyte);
  return std::ranges::any_of(std::array{"/libcuda.so", "/libamdhip64.so", "/libze_loader.so"},
                             [&](const char* library) { return contains(maps, library); });
}

} // namespace gpubind
