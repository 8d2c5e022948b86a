// Once a child has executed a program, its parent gets SIGCHLD when it ends, whatever flags it was
// cloned with. The user's program must not get that signal. So if the program is running, the shim
// starts a middle process, which is cloned with no exit signal and executes nothing. The middle
// process starts the helper, reads its output and waits for it.
//
// Both children share the program's memory, the helper until its exec. So they make system calls
// directly. If they went through libc, a sanitizer's wrappers would record their descriptors and
// signal handlers as the program's.

#include "ask/child.hpp"

#include "common/protocol.hpp"
#include "interpose/elf.hpp"
#include "process/pages.hpp"
#include "process/state.hpp"

#include <cerrno>
#include <csignal>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace gpubind {
namespace {

using Signals = uint64_t;
using Clone = int (*)(int (*)(void*), void*, int, void*, ...);

constexpr Signals bit_of(int signal) {
  return Signals{1} << (signal - 1);
}

// The kernel's own `struct sigaction`, whose layout differs from libc's.
struct SignalAction {
  void (*handler)(int);
  std::array<uint64_t, 3> rest;
};

struct alignas(16) Stack {
  std::array<char, size_t{64} * 1024> bytes;
};

// The data that this process shares with its children. It is mapped with MAP_SHARED, because
// Valgrind and QEMU turn our clones into forks, whose writes we would otherwise not see.
struct SharedState {
  const ChildCall* child;
  Clone clone;
  Signals mask, handled; // the caller's blocked signals, and the signals that have a handler
  int output;            // the helper's end of the socket
  int received;          // the descriptor that the helper has sent, or -1
  size_t size;           // how many bytes of output have been read
  Stack middle, helper;
};

pid_t start_child(SharedState& run, int (*work)(void*), Stack& stack, int exit_signal) {
  return run.clone(work, &stack + 1, CLONE_VM | CLONE_VFORK | exit_signal, &run);
}

void reap(pid_t child) {
  while (child > 0 && syscall(SYS_wait4, child, nullptr, __WALL, nullptr) < 0 && errno == EINTR) {
  }
}

// Resets the program's signal handlers, which must not run in a child. Only then does it unblock
// the signals that `run_beside_program` has blocked.
void drop_handlers(const SharedState& run) {
  const SignalAction standard{};
  for (int signal = 1; signal <= 64; ++signal)
    if ((run.handled & bit_of(signal)) != 0)
      syscall(SYS_rt_sigaction, signal, &standard, nullptr, sizeof(Signals));
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &run.mask, nullptr, sizeof(Signals));
}

int execute_helper(void* data) {
  const SharedState& run = *static_cast<SharedState*>(data);
  if (run.output != STDOUT_FILENO)
    syscall(SYS_dup3, run.output, STDOUT_FILENO, 0);
  else
    syscall(SYS_fcntl, STDOUT_FILENO, F_SETFD, 0);
  syscall(SYS_execve, run.child->path, run.child->arguments, run.child->environment);
  return 1;
}

// Reads more of the helper's output into the buffer, and takes a descriptor that comes with it.
// Returns what `read` would.
long receive_more(SharedState& run, int socket) {
  const std::span<char> room = run.child->buffer.subspan(run.size);
  iovec part{room.data(), room.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  const long count = syscall(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC);
  if (const cmsghdr* rights = count > 0 ? CMSG_FIRSTHDR(&header) : nullptr;
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    run.received = *reinterpret_cast<const int*>(CMSG_DATA(rights));
  return count;
}

void run_helper(SharedState& run) {
  std::array<int, 2> ends{};
  if (syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return;
  run.output = ends[1];
  const pid_t helper = start_child(run, execute_helper, run.helper, SIGCHLD);
  syscall(SYS_close, ends[1]);
  const std::span<char> buffer = run.child->buffer;
  // Reading stops at the answer's last field. We cannot wait for the end of the output, because a
  // process that the helper leaves behind may hold its stdout open.
  while (run.size < buffer.size() && !find_value({buffer.data(), run.size}, key::end)) {
    const long count = receive_more(run, ends[0]);
    if (count == 0 || (count < 0 && errno != EINTR))
      break;
    run.size += std::max(count, 0L);
  }
  syscall(SYS_close, ends[0]);
  reap(helper);
}

int middle_process_main(void* data) {
  SharedState& run = *static_cast<SharedState*>(data);
  drop_handlers(run);
  run_helper(run);
  return 0;
}

// Runs the helper as our own child, since the program cannot have a handler for SIGCHLD yet. But
// the process may have inherited SIGCHLD as blocked. The helper's signal would then stay pending
// until the program unblocks it, so we consume it, unless one was pending before.
void run_before_program(SharedState& run) {
  constexpr Signals child_ended = bit_of(SIGCHLD);
  Signals pending = 0;
  syscall(SYS_rt_sigpending, &pending, sizeof pending);
  run_helper(run);
  const timespec no_wait{};
  if ((pending & child_ended) == 0)
    syscall(SYS_rt_sigtimedwait, &child_ended, nullptr, &no_wait, sizeof child_ended);
}

// Runs the helper through the middle process. Signals that have a handler are blocked meanwhile, so
// that no handler runs in the child. The others stay unblocked, so that the process can still be
// killed while it waits.
void run_beside_program(SharedState& run) {
  for (int signal = 1; signal <= 64; ++signal)
    if (SignalAction now{};
        syscall(SYS_rt_sigaction, signal, nullptr, &now, sizeof(Signals)) == 0 &&
        now.handler != SIG_DFL && now.handler != SIG_IGN)
      run.handled |= bit_of(signal);
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &run.handled, &run.mask, sizeof(Signals));
  pid_t middle = start_child(run, middle_process_main, run.middle, 0);
  if (middle < 0 && errno == EINVAL) // QEMU refuses a clone that has no exit signal
    middle = start_child(run, middle_process_main, run.middle, SIGCHLD);
  reap(middle);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &run.mask, nullptr, sizeof(Signals));
}

} // namespace

ChildOutput run_child(const ChildCall& child) {
  const Pages<SharedState> pages(1, MAP_SHARED);
  const auto clone = reinterpret_cast<Clone>(libc_function("clone"));
  if (!pages || clone == nullptr)
    return {};
  SharedState& run = pages.items()[0];
  run.child = &child;
  run.clone = clone;
  run.received = -1;
  is_starting() ? run_before_program(run) : run_beside_program(run);
  return {{child.buffer.data(), run.size}, is_starting() ? run.received : -1};
}

} // namespace gpubind
