// What the schedulers' plugins run, as the job's user, to learn which variables a task is to get.
// The plugins thus hold none of our logic, and a fault here cannot harm the scheduler.
//
//   gpubind-task check SITE USER
//   gpubind-task srun  SITE USER [DESCRIPTOR TASK COUNT]    once in each task
//   gpubind-task flux  SITE USER [VISIBLE_LIST...]          once on each node, a list for each task
//
// SITE and USER are the two texts of options. The job's variables come with a mark in front, so
// that none of them, such as LD_PRELOAD, acts on this process. Each field of the answer ends with a
// NUL. It is `ok`, then `NAME=value` to set and `NAME` to unset, then an empty field; or `refused`
// (the user's options are wrong) or `fault`, then the reason.

#include "common/build_config.hpp"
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

// Takes `partitions=a,b` and `accounts=c` out of the site's options. False if the job is of others.
bool take_limits(std::string& options, const Environment& job) {
  bool inside = true;
  std::vector<std::string_view> others;
  for (const std::string_view word : split(options, ' ')) {
    std::string_view names = word;
    const std::string key = to_lower(take_field(names, '='));
    if (key == "partitions" || key == "accounts")
      inside = inside && has_field(to_lower(names),
                                   to_lower(job.text(key == "accounts" ? "SLURM_JOB_ACCOUNT"
                                                                       : "SLURM_JOB_PARTITION")));
    else
      others.push_back(word);
  }
  options = join(others, " ");
  return inside;
}

// A plugin of an earlier version passes the variables as they are, behind one of its own.
Environment job_environment() {
  constexpr std::string_view mark = "JOB:";
  if (*environ != nullptr && std::string_view(*environ) == "GPUBIND_DISABLE=1")
    return Environment(environ + 1);
  std::string block;
  for (char** entry = environ; *entry != nullptr; ++entry)
    if (std::string_view(*entry).starts_with(mark))
      block += cat(*entry + mark.size(), '\0');
  return Environment::from_block(std::move(block));
}

// The site's mode is a weaker default than its other options: see `Invocation`.
void export_mode(Environment& environment, Choice& site, const Choice& user) {
  const auto mode = std::ranges::find(site.flags, find_option("mode"), &Setting::option);
  const bool own_preload =
      contains(environment.text("LD_PRELOAD"), shim_name) && !environment.has(site_mode_variable);
  environment.unset(site_mode_variable);
  if (mode == site.flags.end())
    return;
  // Options of the user's own would have no effect under `observe`.
  const bool asks = user.on || own_preload ||
                    (parse_mode<RunMode>(mode->value) == RunMode::observe &&
                     !std::ranges::all_of(user.flags, &Option::only_looks, &Setting::option));
  if (!asks)
    environment.set(site_mode_variable, mode->value);
  site.flags.erase(mode);
}

Environment prepare(std::string_view scheduler, std::string site_options, const Choice& user,
                    std::span<char* const> operands, Environment environment) {
  const bool inside = take_limits(site_options, environment);
  Choice site = read_choice(site_options);
  environment.unset("GPUBIND_TASKS");
  if (!user.on.value_or(!user.flags.empty() || (inside && site.on.value_or(true)))) {
    if (user.on) // the tasks of an srun inherit the preload of their batch script
      drop_shim(environment);
    return environment;
  }
  export_mode(environment, site, user);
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
    if (argv.size() < 4)
      fail("this program is for gpubind's plugins; see docs/administrators.md");
    blame = "refused";
    const Choice user = read_choice(argv[3]);
    blame = "fault";
    const Environment given = job_environment();
    const Environment wanted = argv[1] == std::string_view("check")
                                   ? given
                                   : prepare(argv[1], argv[2], user, argv.subspan(4), given);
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
