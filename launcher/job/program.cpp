#include "job/program.hpp"

#include "common/command_line.hpp"
#include "common/program_file.hpp"
#include "os/child.hpp"
#include "os/files.hpp"
#include "planner/error.hpp"

#include <sys/stat.h>

namespace gpubind {
namespace {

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

// A guess may only give, so these are the only facts that are taken from words.
constexpr Facts giving{Fact::counts_devices, Fact::sets_threads};

Facts facts_of_ending(std::string_view word) {
  return word.ends_with(".py") || word.ends_with(".jl") ? Facts{Fact::counts_devices} : Facts{};
}

// Whether the words that follow a program's name may name another program that it runs. A native
// program's arguments are its own: `./solver -api python` starts no Python.
bool passes_words_on(Words command, const ProgramFile& file, std::string_view added) {
  return !file.is_binary() || behind_wrappers(command).size() < command.size() ||
         !(facts_of_command(command, added) & Facts{Fact::hides_shim, Fact::runs_arguments})
              .empty();
}

// The words up to the end of the first native program among them, whose arguments are its own. The
// programs in /bin and /usr/bin do not count, since a word such as `test` or `install` is often no
// program's name at all.
Words before_native_arguments(Words words, const Environment& environment, std::string_view added) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string path = search_program(words[i], environment);
    const Words rest = words.subspan(i);
    if (is_executable(path) && !has_field("/bin,/usr/bin", directory_of(path)) &&
        facts_of_command(rest, added).empty() &&
        !passes_words_on(rest, ProgramFile(rest, path.c_str()), added))
      return words.first(i + 1);
  }
  return words;
}

// As in `profiler -o out python train.py`. A word after `--option` is taken for its value.
Facts facts_of_arguments(Words command, const Environment& environment, std::string_view added) {
  Facts facts;
  for (size_t i = 1; i + 1 < command.size(); ++i) {
    const std::string_view before = command[i - 1];
    if (command[i][0] == '-' ||
        (before.starts_with("--") && before != "--" && !contains(before, "=")))
      continue;
    if (const Facts found = facts_of_command(command.subspan(i), added) & giving;
        !found.empty() &&
        (is_python(command[i]) || is_executable(search_program(command[i], environment))) &&
        before_native_arguments(command.subspan(1, i), environment, added).size() == i)
      facts = facts | found;
  }
  return facts;
}

struct ScriptCommand {
  std::vector<std::string> words;
  std::optional<bool> drops_shim; // nothing: it does not set LD_PRELOAD
};

std::vector<ScriptCommand> commands_of(std::string_view script) {
  std::vector<ScriptCommand> commands;
  for (ScriptWord word; take_word(script, word);) {
    ScriptCommand& command =
        word.before.empty() || commands.empty() ? commands.emplace_back() : commands.back();
    command.words.emplace_back(word.text);
    if (word.text.starts_with("LD_PRELOAD"))
      command.drops_shim = word.drops_shim();
  }
  return commands;
}

// Looks for a program that counts devices among words that the shim will never see run.
class WordSearch {
public:
  WordSearch(const Environment& environment, std::string_view added)
      : environment_(environment), added_(added) {}

  Facts in_words(Words words) {
    words = before_native_arguments(words, environment_, added_);
    Facts facts;
    bool after_binary = false; // `./solver input.py` runs no Python
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string path = search_program(words[i], environment_);
      const bool runs = is_executable(path);
      if (!path.empty() && exists(path + "/"))
        continue; // a folder, such as /opt/python
      const ProgramFile file(words.subspan(i), runs ? path.c_str() : nullptr);
      facts = facts | (file.facts(added_) & giving) | in_script(file.script());
      if (!after_binary)
        facts = facts | facts_of_ending(words[i]);
      after_binary = after_binary || (file.is_binary() &&
                                      behind_wrappers(words.subspan(i)).size() == words.size() - i);
    }
    return facts;
  }

  Facts in_script(std::string_view text) {
    Facts facts;
    if (text.empty() || --scripts_left_ < 0)
      return facts;
    for (const ScriptCommand& command : commands_of(text))
      facts = facts | in_words(Words(argv_of(command.words)).first(command.words.size()));
    return facts;
  }

private:
  const Environment& environment_;
  std::string_view added_;
  int scripts_left_ = 4;
};

std::string find_unbound_launcher(std::string_view script, std::string_view added) {
  bool dropped = false;
  for (const auto& [words, drops_shim] : commands_of(script)) {
    if (std::ranges::any_of(words, is_gpubind))
      return "";
    const std::vector<char*> argv = argv_of(words);
    const auto first = std::ranges::find_if_not(words, [](const std::string& word) {
      return contains(word, "=") || has_field("exec,if,then,else,do", word);
    });
    const Words target =
        behind_wrappers(Words(argv).first(words.size()).subspan(first - words.begin()));
    if (target.empty() || has_field("export,unset,setenv,unsetenv", target[0]))
      dropped = drops_shim.value_or(dropped);
    else if (drops_shim.value_or(dropped) &&
             facts_of_command(target, added).has(Fact::starts_ranks))
      return target[0];
  }
  return "";
}

} // namespace

bool is_executable(const std::string& path) {
  return is_regular_file(path) && access(path.c_str(), X_OK) == 0;
}

std::string search_program(std::string_view name, const Environment& environment) {
  if (contains(name, "/"))
    return exists(std::string(name)) ? std::string(name) : "";
  const std::string search = cat(environment.get("PATH").value_or("/bin:/usr/bin"), ":");
  std::string refused;
  for (const std::string_view directory : split(search, ':')) {
    std::string path = cat(directory.empty() ? "." : directory, "/", name);
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || S_ISDIR(status.st_mode))
      continue;
    if (S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0)
      return path;
    refused = path;
  }
  return refused;
}

std::string find_program(std::string_view name, const Environment& environment) {
  std::string path = search_program(name, environment);
  if (path.empty())
    throw Error(cat("command ", quote(name), " not found; ", cure_for_missing(name)),
                exit_not_found);
  if (!is_executable(path))
    throw Error(cat("cannot run ", quote(path), ": it is not an executable file; check the ",
                    "name, or use chmod +x"),
                exit_cannot_run);
  return path;
}

Program read_program(Words command, const std::string& path, const Environment& environment,
                     std::string_view added, bool has_shim) {
  Program program;
  if (command.empty())
    return program;
  const Words target = program.target = behind_wrappers(command);
  const bool wrapped = target.size() < command.size();
  const std::string target_path = wrapped ? search_program(target[0], environment) : path;
  const ProgramFile file(target, target_path.c_str());
  program.target_facts = facts_of_command(target, added);
  program.is_script = file.is_script();
  if (program.target_facts.has(Fact::shell)) {
    const ShellCall call = read_shell_call(target.subspan(1));
    program.interactive =
        call.operand == nullptr && (call.interactive || isatty(STDIN_FILENO) != 0);
  }
  program.facts = wrapped ? ProgramFile(command, path.c_str()).facts(added) : file.facts(added);
  if (program.target_facts.has(Fact::starts_ranks)) {
    // As in `env -u LD_PRELOAD mpirun`: the options cannot be left to its ranks.
    if (wrapped && has_shim && program.facts.has(Fact::hides_shim) &&
        std::ranges::none_of(target, is_gpubind)) {
      program.unbound_launcher = target[0];
      program.target = command;
      program.target_facts = {};
    }
    return program;
  }

  const bool runs_words = passes_words_on(target, file, added);
  Facts foreseen = facts_of_ending(target[0]);
  if (runs_words)
    foreseen = foreseen | facts_of_arguments(target, environment, added);
  if (wrapped)
    foreseen = foreseen | file.facts(added);
  if (!has_shim || (program.facts | foreseen).has(Fact::hides_shim)) {
    WordSearch search(environment, added);
    foreseen = foreseen | search.in_script(file.script()) |
               search.in_words(runs_words ? target.subspan(1) : Words{});
    program.unbound_launcher = has_shim ? find_unbound_launcher(file.script(), added) : "";
  }
  program.facts =
      program.facts | (foreseen & (giving | Facts{Fact::may_place, Fact::sets_own_list}));
  return program;
}

} // namespace gpubind
