#include "job/program.hpp"

#include "os/files.hpp"
#include "planner/error.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpubind {
namespace {

// The start of a `#!` script; empty for any other file.
std::string read_script(const std::string& path, size_t size) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(size, '\0');
  text.resize(file ? std::max<ssize_t>(read(file.get(), text.data(), size), 0) : 0);
  return text.starts_with("#!") ? text : "";
}

std::string cure_for_missing(std::string_view name) {
  if (name.find('=') < name.find('/'))
    return "set variables in front of gpubind, or write `env NAME=value command`";
  if (contains(trim(name), " "))
    return "if that is a command with arguments, leave the quotes out";
  for (const std::string_view own : {"plan", "status", "doctor", "selftest", "bandwidth"})
    if (name.size() < 16 && edit_distance(to_lower(name), own) <= 2)
      return cat("check the name and PATH, or did you mean `gpubind ", own, "`?");
  return contains(name, "/") ? "check the name" : "check the name and PATH, or give its path";
}

} // namespace

Facts facts_of_words(Words command, std::string_view added) {
  Facts facts;
  for (size_t i = 1; i < command.size(); ++i) {
    const std::string_view word = command[i];
    const std::string_view before = command[i - 1];
    // A word after `--option` is taken for its value.
    if (before.starts_with("--") && before != "--" && !contains(before, "="))
      continue;
    if (word.ends_with(".py"))
      facts = facts | Facts{Fact::counts_devices};
    else if (i + 1 < command.size() && !word.starts_with('-'))
      facts = facts | facts_of_command(command.subspan(i), added);
  }
  return facts;
}

ProgramFile search_program(std::string_view name, const Environment& environment) {
  const bool is_path = contains(name, "/");
  const std::string search =
      is_path ? ":" : cat(environment.get("PATH").value_or("/bin:/usr/bin"), ":");
  std::string refused;
  for (const std::string_view directory : split(search, ':')) {
    std::string path =
        is_path ? std::string(name) : cat(directory.empty() ? "." : directory, "/", name);
    struct stat status {};
    if (name.empty() || stat(path.c_str(), &status) != 0)
      continue;
    if (S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0)
      return {path, true};
    if (is_path || !S_ISDIR(status.st_mode))
      refused = path;
  }
  return {refused, false};
}

std::string find_program(std::string_view name, const Environment& environment) {
  const ProgramFile file = search_program(name, environment);
  if (file.executable)
    return file.path;
  if (!file.path.empty())
    throw Error(cat("cannot run ", quote(file.path), ": it is not an executable file; check the ",
                    "name, or use chmod +x"),
                exit_cannot_run);
  throw Error(cat("command ", quote(name), " not found; ", cure_for_missing(name)), exit_not_found);
}

Facts foresee_facts(Words command, const std::string& path, std::string_view added) {
  const std::string script = read_script(path, 256);
  const std::string_view line = std::string_view(script).substr(0, script.find('\n'));
  const bool python =
      !line.empty() && std::ranges::any_of(split(trim(line.substr(2)), ' '), is_python);
  return (facts_of_words(command, added) & Facts{Fact::counts_devices, Fact::sets_threads}) |
         (python ? Facts{Fact::counts_devices} : Facts{});
}

bool script_names_launcher(const std::string& path, std::string_view added) {
  std::string text = read_script(path, size_t{64} * 1024);
  std::ranges::replace_if(
      text,
      [](char c) {
        return is_space(c) || contains("\"'(;", {&c, 1});
      },
      '\0');
  std::vector<const char*> words;
  for (const std::string_view word : split(text, '\0'))
    if (!word.empty())
      words.push_back(word.data());
  return facts_of_words(words, added).has(Fact::starts_ranks);
}

bool is_interactive(Words shell) {
  bool asked = false;
  for (const std::string_view word : shell.subspan(1)) {
    const bool letters = word.starts_with('-') && !word.starts_with("--");
    if (!word.starts_with('-') || (letters && contains(word, "c")))
      return false;
    asked = asked || (letters && contains(word, "i"));
  }
  return asked || isatty(STDIN_FILENO) != 0;
}

} // namespace gpubind
