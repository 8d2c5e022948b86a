// Makes the installed `gpubind` a static program, which starts in half the time of a dynamic one.
//
// It has all of the launcher's code, but cannot load hwloc, NVML or CUDA. A launch that finds the
// hardware in the cache needs none of them. Any other is handed over to the dynamic build in
// libexec, which starts again from the same arguments. That is sound as long as nothing has been
// changed or used up, so the linker routes here (`--wrap`) each call that could come first.

#include "options/options.hpp"
#include "os/files.hpp"
#include "planner/error.hpp"

#include <cstdarg>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>

namespace gpubind {
namespace {

char** first_arguments = nullptr;
pid_t first_process = 0;

// Returns only in a helper process, which must not start the program a second time.
void hand_over() {
  if (getpid() != first_process)
    return;
  const std::string path = directory_of(read_link("/proc/self/exe")) + "/../libexec/gpubind";
  execv(path.c_str(), first_arguments);
  write_message(-1, "error",
                cat("cannot run ", path, ": ", std::strerror(errno), "; install the whole of ",
                    "gpubind, or copy libexec/gpubind, which needs no other file"));
  _exit(exit_failure);
}

bool is_launch(std::span<char* const> arguments) {
  for (const std::string_view word : arguments) {
    if (word == name_of(Command::record) || word == name_of(Command::resume))
      return true;
    if (word == "--")
      break;
    for (const Command command : {Command::plan, Command::status, Command::fix, Command::doctor,
                                  Command::selftest, Command::bandwidth})
      if (word == name_of(command))
        return false;
  }
  // The shim gives a process its CPUs back if its parent has only borrowed them.
  return !contains(Variables(environ).text("LD_PRELOAD"), "libgpubind.so");
}

// As in `--config <(...)`: what is read from it cannot be read again.
bool is_stream(std::string_view path) {
  if (path == "/dev/null" ||
      ((contains(path, "/sys/") || contains(path, "/proc/")) && !contains(path, "/fd/")))
    return false;
  struct stat status {};
  return stat(path.data(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

} // namespace
} // namespace gpubind

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

int __real_main(int count, char** arguments);
pid_t __real_fork();
int __real_socket(int domain, int type, int protocol);
int __real_open64(const char* path, int flags, ...);

int __wrap_main(int count, char** arguments) {
  gpubind::first_arguments = arguments;
  gpubind::first_process = getpid();
  if (count > 1 && !gpubind::is_launch({arguments + 1, arguments + count}))
    gpubind::hand_over();
  return __real_main(count, arguments);
}

// Libraries are loaded in a child.
pid_t __wrap_fork() {
  gpubind::hand_over();
  return __real_fork();
}

// A lease begins with a socket. Its keeper, which is cloned past libc, must be able to load NVML.
int __wrap_socket(int domain, int type, int protocol) {
  gpubind::hand_over();
  return __real_socket(domain, type, protocol);
}

void* __wrap_dlopen(const char* /*name*/, int /*flags*/) {
  gpubind::hand_over();
  return nullptr;
}

void* __wrap_getpwuid(uid_t /*user*/) {
  gpubind::hand_over();
  return nullptr;
}

int __wrap_open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if ((flags & O_NOFOLLOW) == 0 && gpubind::is_stream(path))
    gpubind::hand_over();
  return __real_open64(path, flags, mode);
}
}
// NOLINTEND(bugprone-reserved-identifier)
