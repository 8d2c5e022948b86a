// Binding with nothing but LD_PRELOAD. The library is linked with `-z initfirst`, so this runs
// before any other constructor has counted CPUs, started a thread or read a variable.
//
// That is also before libc sets `environ`, so a setenv here would be lost. A rank that is not yet
// bound therefore binds itself and executes itself again with its new environment. It keeps its
// pid, and starts just as it would have behind the launcher.

#include "base/kernel.hpp"
#include "base/rank.hpp"
#include "base/start.hpp"
#include "follow/follow.hpp"
#include "process/ask.hpp"
#include "process/loader.hpp"
#include "process/state.hpp"

#include <cerrno>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpubind {
namespace {

using Words = std::span<const char* const>;

const char* executed_path() {
  return reinterpret_cast<const char*>(getauxval(AT_EXECFN)); // NOLINT(performance-no-int-to-ptr)
}

// The arguments that start this process again from `executed_path`; empty if none would.
Words restart_arguments(Words command) {
  const char* path = executed_path();
  struct stat named {};
  struct stat running {};
  // With no interpreter base, the loader itself was the command, perhaps with options.
  if (path == nullptr || getauxval(AT_BASE) == 0 || stat(path, &named) != 0)
    return {};
  if (stat("/proc/self/exe", &running) != 0 ||
      (named.st_dev == running.st_dev && named.st_ino == running.st_ino))
    return command;
  // For a script, the kernel has put the interpreter and its argument in front.
  const auto script = std::ranges::find(command.subspan(1), std::string_view(path));
  return {script, command.end()};
}

// Returns only on failure.
void restart(Words arguments, const char* const* environment, std::string_view changes) {
  const Pages<const char*> entries(count_entries(environment) + std::ranges::count(changes, '\0') +
                                   1);
  if (!entries)
    return;
  const char** end = copy_environment(environment, entries.items().data(), [&](const char* entry) {
    for (std::string_view rest = changes; !rest.empty();)
      if (std::string_view change = take_field(rest, '\0');
          Variables::defines(entry, take_field(change, '=')))
        return false;
    return true;
  });
  while (!changes.empty())
    if (const std::string_view change = take_field(changes, '\0');
        change.find('=') != std::string_view::npos)
      *end++ = change.data();
  // The next image must find itself bound, or it would do all this again, for ever.
  const Variables next(entries.items().data());
  if (const auto record = parse_record(next.text(record_variable));
      record && !find_rank(next, record->seen))
    execve(executed_path(), const_cast<char* const*>(arguments.data()),
           const_cast<char* const*>(entries.items().data()));
}

// A record with no CPUs, so that the rank's children do not try and warn again.
void restart_unbound(Words arguments, const char* const* environment, const Rank& rank) {
  const Variables variables(environment);
  std::array<char, 1024> seen_buffer{};
  Writer seen(seen_buffer);
  write_seen(seen, variables);
  Record record;
  record.rank = rank.local;
  record.seen = seen.text();
  record.peer = PeerMode::off;
  std::array<char, 2048> buffer{};
  Writer change(buffer);
  write_record(change << record_variable << "=", record);
  restart(arguments, environment, {change.c_str(), change.text().size() + 1});
}

__attribute__((noinline)) void bind_rank(const Rank& rank, Words command,
                                         const char* const* environment) {
  const Words arguments = restart_arguments(command);
  std::string_view problem = "this process cannot be started again (use `gpubind --` for it)";
  bool stop = Variables(environment).is_on("GPUBIND_STRICT");
  if (!arguments.empty()) {
    const CpuSet inherited = get_affinity();
    const Answer answer(command, environment);
    stop = stop || answer.says_stop();
    if (const auto record = parse_record(answer.record_text())) {
      const bool refused =
          (set_affinity(record->cpus) | set_memory_policy(record->memory, record->nodes)) != 0;
      if (refused && record->strict) {
        write_message(rank.local, "error",
                      "the kernel refuses the CPUs or the memory policy; "
                      "set GPUBIND_MEMORY=none, or turn strict off");
        _exit(exit_failure);
      }
      if (record->drops_memory_policy)
        clear_memory_policy();
      restart(arguments, environment, answer.changes());
      set_affinity(inherited);
      if (record->memory != MemoryMode::none)
        clear_memory_policy();
    } else {
      problem = answer.problem();
    }
  }
  std::array<char, 256> buffer{};
  Writer text(buffer);
  text << problem << (stop ? "" : ", so this rank runs unbound");
  write_message(rank.local, stop ? "error" : "warning", text.text());
  if (stop)
    _exit(exit_failure);
  if (!arguments.empty())
    restart_unbound(arguments, environment, rank);
}

// glibc passes constructors the arguments of main.
__attribute__((constructor)) void start(int argc, char** argv, char** envp) {
  if (argc < 1 || argv == nullptr)
    return;
  const int saved_errno = errno;
  const Variables variables(envp);
  // A setuid program must not take orders from its caller's environment.
  static constexpr std::array<const char*, 2> off{"GPUBIND_DISABLE=1", nullptr};
  read_switches(getauxval(AT_SECURE) != 0 ? Variables(off.data()) : variables);
  if (!is_disabled()) {
    const Words command(argv, static_cast<size_t>(argc));
    leave_parents_domain(variables, command);
    const std::string_view text = variables.text(record_variable);
    const Record* record = text.empty() ? nullptr : adopt_record(text);
    const Start action = decide_start(variables, command, record);
    if (action == Start::bind && is_preloaded())
      bind_rank(find_rank(variables, record != nullptr ? record->seen : ""), command, envp);
    else if (action == Start::resume && is_preloaded())
      resume_in_launcher(executed_path(), restart_arguments(command), envp);
  }
  errno = saved_errno;
}

} // namespace
} // namespace gpubind

// AddressSanitizer aborts when a preload comes before its runtime, unless it is told not to.
extern "C" __attribute__((visibility("default"))) GPUBIND_EARLY const char*
__asan_default_options() { // NOLINT(bugprone-reserved-identifier)
  return "verify_asan_link_order=0";
}
