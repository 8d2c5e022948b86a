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

// The site's mode is a weaker default than its other options: see `Invocation`. It is `safe` unless
// the site names another. `covered` says that the site has gpubind on for this job.
void export_mode(Environment& environment, Choice& site, const Choice& user, bool covered) {
  std::string mode = covered ? "safe" : "";
  if (const auto named = std::ranges::find(site.flags, find_option("mode"), &Setting::option);
      named != site.flags.end()) {
    mode = named->value;
    site.flags.erase(named);
  }
  const bool own_preload =
      contains(environment.text("LD_PRELOAD"), shim_name) && !environment.has(site_mode_variable);
  environment.unset(site_mode_variable);
  // Options of the user's own would have no effect under `observe`.
  const bool asks = user.on || own_preload ||
                    (parse_mode<RunMode>(mode) == RunMode::observe &&
                     !std::ranges::all_of(user.flags, &Option::only_looks, &Setting::option));
  if (!asks && !mode.empty())
    environment.set(site_mode_variable, mode);
}

// Pyxis, Shifter and Slurm's own --container start the task where the shim's file is missing.
bool starts_in_container(const Environment& job) {
  return job.has("SLURM_CONTAINER") ||
         std::ranges::any_of(job.entries(), [](std::string_view entry) {
           const std::string name = to_lower(take_field(entry, '='));
           return name.ends_with("pyxis_container_image") ||
                  name.ends_with("pyxis_container_name") || name.ends_with("shifter_image");
         });
}

// Under --multi-prog, Slurm's daemon has the text of the file as the step's first argument. Each
// line of that gives some tasks their program, as in `0-3,8 ./worker`.
bool is_table_of_programs(std::string_view argument) {
  while (!argument.empty())
    if (const std::string_view line = trim(take_field(argument, '\n'));
        !line.empty() && !line.starts_with('#')) {
      const size_t end = line.find_first_not_of("0123456789,-*");
      return end > 0 && end < line.size() && is_space(line[end]) && !line.starts_with('-');
    }
  return false;
}

// The job was submitted from one that the site's default has reached, and so has inherited that
// job's preload and the variables of its binding. It is to run as if gpubind were not there.
Environment without_site_default(const Environment& job) {
  const Earlier earlier = read_earlier(job, true, false);
  if (earlier.from_command)
    return job;
  Environment environment = earlier.given;
  environment.unset(site_mode_variable);
  drop_shim(environment);
  return environment;
}

Environment prepare(std::string_view scheduler, std::string site_options, const Choice& user,
                    std::span<char* const> operands, Environment environment) {
  const bool inside = take_limits(site_options, environment);
  Choice site = read_choice(site_options);
  const bool covered = inside && site.on.value_or(true);
  environment.unset("GPUBIND_TASKS");
  environment.unset(multi_prog_variable);
  if (is_table_of_programs(Environment(environ).text("FIRST_ARGUMENT")))
    environment.set(multi_prog_variable, "1");
  if (!user.on.value_or(!user.flags.empty() || (covered && !starts_in_container(environment)))) {
    if (user.on) // the tasks of an srun inherit the preload of their batch script
      drop_shim(environment);
    return environment.has(site_mode_variable) ? without_site_default(environment) : environment;
  }
  export_mode(environment, site, user, covered);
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
