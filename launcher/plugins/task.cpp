// What the schedulers' plugins run, as the job's user, to learn which variables a task is to get.
// The plugins thus hold none of our logic, and a fault here cannot harm the scheduler.
//
//   gpubind-task check SITE USER
//   gpubind-task srun  SITE USER [DESCRIPTOR TASK COUNT]    once in each task
//   gpubind-task flux  SITE USER [VISIBLE_LIST...]          once on each node, a list for each task
//
// SITE and USER are the two texts of options. The environment is the job's, behind a first entry
// that keeps the shim out of this process. Each field of the answer ends with a NUL. It is `ok`,
// then `NAME=value` to set and `NAME` to unset, then an empty field; or `refused` (the user's
// options are wrong) or `fault`, then the reason.

#include "launch/exec.hpp"
#include "launch/handoff.hpp"
#include "options/arguments.hpp"
#include "os/files.hpp"
#include "plugins/task_rows.hpp"

namespace gpubind {
namespace {

struct Choice {
  std::optional<bool> on;
  std::vector<Setting> flags;
};

Choice read_choice(std::string_view text) {
  Choice choice;
  std::vector<std::string> words;
  for (const std::string& word : split_options(text))
    if (const std::optional<bool> on = parse_switch(word))
      choice.on = on;
    else
      words.push_back(word);
  choice.flags = parse_options(words, Command::run).flags;
  Request request;
  for (const Setting& flag : choice.flags) {
    if (flag.option->reach == Reach::command || flag.origin == "--no-shim")
      fail(flag.origin, " is for the `gpubind` command alone; leave it out");
    flag.apply(request);
  }
  return choice;
}

Environment prepare(std::string_view scheduler, Choice site, const Choice& user,
                    std::span<char* const> operands, Environment environment) {
  environment.unset("GPUBIND_TASKS");
  if (!user.on.value_or(!user.flags.empty() || site.on.value_or(true))) {
    if (user.on) // the tasks of an srun inherit the preload of their batch script
      drop_shim(environment);
    return environment;
  }
  std::erase_if(site.flags,
                [&](const Setting& s) { return environment.has(s.option->variable()); });
  export_flags(environment, site.flags);
  export_flags(environment, user.flags);
  if (const std::string table = task_table(scheduler, operands, environment); !table.empty())
    environment.set("GPUBIND_TASKS", table);
  if (Remarks remarks; !preload_shim(environment, Severity::degraded, remarks))
    fail("libgpubind.so is missing, or has a colon in its path; install gpubind again");
  return environment;
}

std::string answer(std::span<char* const> argv) {
  std::string_view blame = "fault";
  try {
    if (argv.size() < 4 || *environ == nullptr)
      fail("this program is for gpubind's plugins; see docs/install.md");
    blame = "refused";
    const Choice user = read_choice(argv[3]);
    blame = "fault";
    const Environment given(environ + 1);
    const Environment wanted =
        argv[1] == std::string_view("check")
            ? given
            : prepare(argv[1], read_choice(argv[2]), user, argv.subspan(4), given);
    return cat("ok", '\0', changes_between(given, wanted));
  } catch (const std::exception& error) {
    return cat(blame, '\0', error.what(), '\0');
  }
}

} // namespace
} // namespace gpubind

int main(int argc, char** argv) try {
  gpubind::print(gpubind::answer({argv, static_cast<size_t>(argc)}));
} catch (const std::exception&) {
  return 1;
}
