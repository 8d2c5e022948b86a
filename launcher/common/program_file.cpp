#include "common/program_file.hpp"

#include "common/command_line.hpp"
#include "common/executable.hpp"
#include "common/kernel.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpubind {
namespace {

std::string_view without_quotes(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of("\"'"), word.size()));
  word.remove_suffix(word.size() - (word.find_last_not_of("\"'") + 1));
  return word;
}

// Returns whether an assigned value only repeats an existing visible list, in the form `$NAME`,
// `${NAME}` or `${NAME:-0}`. Such an assignment passes on the list that gpubind has set, and does
// not pick a GPU by the rank.
bool passes_list_on(std::string_view value) {
  const bool braced = value.starts_with("${") && value.ends_with('}');
  if (!value.starts_with('$'))
    return false;
  value = braced ? std::string_view(value.data() + 2, value.size() - 3) : value;
  return ends_with_gpu_list(take_field(value, ':')) &&
         (value.empty() || (value.starts_with('-') && parse_number(value)));
}

// Returns whether the word sets a visible list. Many sites' wrappers hand out GPUs themselves, as
// with `export CUDA_VISIBLE_DEVICES=$rank`. Such a wrapper must be given the whole job's list, for
// two reasons. It may pick its GPU from that list. And if gpubind had narrowed the list, we could
// not tell afterwards whether a value was ours or the wrapper's.
bool assigns_gpu_list(const ScriptWord& word) {
  if (word.before == "setenv")
    return ends_with_gpu_list(word.text);
  if (word.text.starts_with("$ENV{")) // Perl
    return contains(word.text, "_VISIBLE_DEVICES") &&
           (contains(word.text, "=") || trim(word.rest).starts_with("= "));
  if (word.quoted && !contains(word.before, "=") && !has_field("export,env,eval,:", word.before))
    return false; // this is probably the text of a message, and no assignment
  for (std::string_view value = word.text; contains(value, "=");) {
    std::string_view name = take_field(value, '=');
    name.remove_suffix(name.ends_with(':') ? 1 : 0); // as in `: ${NAME:=$rank}`
    if (ends_with_gpu_list(name))
      return !passes_list_on(without_quotes(value));
  }
  return false;
}

// Returns whether the word runs a binder such as taskset, or pins OpenMP's threads to named CPUs.
bool chooses_cpus(const ScriptWord& word) {
  std::string_view arguments = trim(word.rest);
  return is_binder(word.text, take_field(arguments, ' ')) ||
         word.text.starts_with("GOMP_CPU_AFFINITY=") ||
         (word.text.starts_with("OMP_PLACES=") && contains(word.text, "{") &&
          !contains(word.text, "${"));
}

Facts facts_of_word(const ScriptWord& word, std::string_view added) {
  const Facts named = facts_of_name(word.text, {}, added);
  Facts facts = named & Facts{Fact::hides_shim};
  if (assigns_gpu_list(word))
    facts = facts | Facts{Fact::counts_devices, Fact::may_place};
  if (chooses_cpus(word) || named.has(Fact::starts_ranks))
    facts = facts | Facts{Fact::may_place};
  return word.drops_shim() ? facts | Facts{Fact::hides_shim} : facts;
}

// Collects a wrapper's assignments to the visible list, to tell whether it gives every rank the
// same list. We assume that it does if all the assignments are the same literal text, such as
// `export CUDA_VISIBLE_DEVICES=2,3`, with no variable or command in it.
class ListAssignments {
public:
  void add(const ScriptWord& word) {
    if (!assigns_gpu_list(word))
      return;
    const bool is_plain = !word.text.ends_with('=') && contains(word.text, "=") &&
                          word.text.find_first_of("$`") == std::string_view::npos;
    varies_ = varies_ || !is_plain || (!first_.empty() && first_ != word.text);
    first_ = word.text;
  }
  [[nodiscard]] Facts facts() const {
    if (first_.empty())
      return {};
    return {varies_ ? Fact::sets_own_list : Fact::sets_one_list};
  }

private:
  std::string_view first_;
  bool varies_ = false;
};

} // namespace

bool ScriptWord::drops_shim() const {
  const bool sets = text.starts_with("LD_PRELOAD=") ||
                    (text == "LD_PRELOAD" && has_field("unset,-u,setenv,unsetenv", before));
  return sets && std::ranges::none_of(std::array{text, rest}, [](std::string_view part) {
           return contains(part, "$LD_PRELOAD") || contains(part, "${LD_PRELOAD") ||
                  contains(part, "libgpubind");
         });
}

bool take_word(std::string_view& script, ScriptWord& word) {
  word.before = word.text;
  for (bool printed = false; !script.empty();) {
    const char first = script[0];
    const size_t size = script.find_first_of(first == '#' ? "\n" : " \t\r\n;&|()`");
    const std::string_view text(script.data(), std::min(size, script.size()));
    script.remove_prefix(std::max<size_t>(text.size(), 1));
    if (contains("\n;&|", {&first, 1})) {
      word.before = {};
      printed = false;
    }
    printed = printed || text == "echo" || text == "printf";
    if (!printed && first != '#' && !text.empty()) {
      word.text = without_quotes(text);
      word.quoted = first == '"' || first == '\'';
      word.rest = {script.data(), std::min(script.find_first_of("\n;#"), script.size())};
      return true;
    }
  }
  return false;
}

ProgramFile::ProgramFile(Words command, const char* path) : command_(command) {
  if (!command.empty() && facts_of_name(command[0], {}, "").has(Fact::shell)) {
    const ShellCall call = read_shell_call(command.subspan(1));
    script_ = true;
    path = call.is_text ? nullptr : call.operand;
    start_ = call.is_text && call.operand != nullptr ? call.operand : "";
  }
  struct stat status {};
  if (path == nullptr || !read_status(path, status) || !S_ISREG(status.st_mode))
    return;
  file_ = open(path, O_RDONLY | O_CLOEXEC);
  size_ = status.st_size;
  // Read a little first, since that is enough to recognise a binary. Only a script is read further.
  constexpr ssize_t headers = 2048;
  ssize_t size = pread(file_, buffer_.data(), headers, 0);
  script_ = script_ || (size > 1 && buffer_[0] == '#' && buffer_[1] == '!');
  if (script_ && size == headers)
    size = pread(file_, buffer_.data(), buffer_.size(), 0);
  start_ = {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

ProgramFile::~ProgramFile() {
  if (file_ >= 0)
    close(file_);
}

Facts ProgramFile::facts(std::string_view added) const {
  Facts facts = facts_of_command(command_, added);
  // For a launcher we look no further. Each of its ranks examines its own program when it starts.
  if (command_.empty() || facts.has(Fact::starts_ranks))
    return facts;
  if (is_binary())
    facts = facts | facts_of_executable(file_, size_, added);
  if (is_binder(command_[0], command_.size() > 1 ? command_[1] : ""))
    facts = facts | Facts{Fact::may_place};
  ListAssignments lists;
  const auto add = [&](const ScriptWord& word) {
    facts = facts | facts_of_word(word, added);
    lists.add(word);
  };
  if (base_name(command_[0]) == "env")
    for (size_t at = 1; at < command_.size() - behind_wrappers(command_).size(); ++at)
      add({command_[at - 1], command_[at], ""});
  std::string_view text = script();
  // The `#!` line names the interpreter, perhaps behind `env`, so we look at each of its words.
  if (text.starts_with("#!"))
    for (std::string_view line = trim(take_field(text, '\n')); !line.empty();)
      if (std::string_view name = take_field(line, ' '); name.find('-') != 0)
        facts = facts | (facts_of_name(name, {}, added) & Facts{Fact::counts_devices});
  for (ScriptWord word; take_word(text, word);)
    add(word);
  return facts | lists.facts();
}

bool ProgramFile::is_static() const {
  return is_binary() && is_static_executable(file_, size_);
}

} // namespace gpubind
