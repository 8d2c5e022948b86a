#include "os/child.hpp"

#include "common/kernel.hpp"
#include "os/files.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

namespace gpubind {

Child::Child(const ChildSetup& setup) : own_group_(setup.own_group) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::vector<Descriptor> copies;
  int target = STDIN_FILENO;
  for (int source : {setup.input, setup.output, setup.errors}) {
    // If the caller has closed its own stdin or stdout, a source may have the number of another
    // target. Such a source is first copied to a number above the three standard ones.
    if (source >= 0 && source <= STDERR_FILENO)
      source = copies.emplace_back(fcntl(source, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)).get();
    if (source >= 0)
      posix_spawn_file_actions_adddup2(&actions, source, target++);
    else
      posix_spawn_file_actions_addopen(&actions, target++, "/dev/null", O_RDWR, 0);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const int flags = (setup.own_group ? POSIX_SPAWN_SETPGROUP : 0) |
                    (setup.blocked_signals ? POSIX_SPAWN_SETSIGMASK : 0);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));
  if (setup.blocked_signals)
    posix_spawnattr_setsigmask(&attributes, &*setup.blocked_signals);

  const std::string& path = setup.path.empty() ? setup.command.at(0) : setup.path;
  const int error = posix_spawnp(&pid_, path.c_str(), &actions, &attributes,
                                 argv_of(setup.command).data(), setup.environment.array());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    fail("cannot run ", path, ": ", std::strerror(error),
         error == EAGAIN || error == ENOMEM || error == EMFILE
             ? "; raise the limits on processes, memory and open files"
             : "; check that it is installed");
}

std::optional<int> Child::reap(int options) {
  while (!status_) {
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, options);
    if (ended == 0)
      break;
    if (ended > 0 || errno != EINTR)
      status_ = status;
  }
  return status_;
}

int Child::wait() {
  return reap(0).value_or(0);
}

std::optional<int> Child::try_wait() {
  return reap(WNOHANG);
}

void Child::kill() {
  if (try_wait())
    return;
  ::kill(own_group_ ? -pid_ : pid_, SIGKILL);
  // SIGKILL ends a process at once, unless it is stuck inside a broken driver. Such a process may
  // never end, and gpubind must still be able to report the hang.
  for (const int64_t deadline = now() + 5 * second; !try_wait() && now() < deadline;)
    poll(nullptr, 0, 1);
}

void detach_descriptors(const std::vector<int>& keep) {
  const auto kept = [&](int number) { return std::ranges::find(keep, number) != keep.end(); };
  const int null = open("/dev/null", O_RDWR);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (null >= 0 && !kept(standard))
      dup2(null, standard);
  for (const std::string& name : list_directory("/proc/self/fd"))
    if (const int number = parse_number(name).value_or(0); number > STDERR_FILENO && !kept(number))
      close(number);
}

} // namespace gpubind
