// Starts the lease helper as a process of its own, which the job's program does not notice.

#include "common/kernel.hpp"
#include "common/undo_record.hpp"
#include "lease/helper.hpp"
#include "os/child.hpp"
#include "os/installed.hpp"
#include "planner/error.hpp"

#include <csignal>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

// Returns whether the helper has started. The process that this spawns forks the real helper and
// ends at once (see `run_lease_helper`), so the wait is short. The helper is not a part of the job,
// and so gets neither the shim nor the job's record.
bool spawn_helper(const Descriptor& listener) {
  Environment environment(environ);
  environment.unset("LD_PRELOAD");
  environment.unset(undo_variable);
  try {
    return Child({.command = {std::string(lease_helper_name)},
                  .environment = environment,
                  .path = command_file(),
                  .input = listener.get()})
               .wait() == 0;
  } catch (const Error&) {
    return false;
  }
}

} // namespace

void detach_from_job(const std::vector<int>& keep) {
  setsid();
  prctl(PR_SET_NAME, lease_helper_name.data());
  // A scheduler may signal every process of the job. That must not end the lease while the
  // program is still cleaning up.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  detach_descriptors(keep);
  [[maybe_unused]] const int ignored = chdir("/");
}

void start_lease_helper(const Descriptor& listener) {
  // The helper is an orphan, and a container's first process adopts all orphans. If that process
  // is the user's program and waits for all its children, it would wait for the helper, which in
  // turn waits for the program to end. So start a process in between that adopts the helper. It is
  // cloned with no exit signal, and wait() ignores such a child.
  const long subreaper = adopts_orphans() ? syscall(SYS_clone, 0, 0, 0, 0, 0) : -1;
  if (subreaper == 0) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    spawn_helper(listener);
    detach_from_job({});
    wait(nullptr);
    _exit(0);
  }
  if (subreaper < 0 && !spawn_helper(listener))
    fail("cannot start the process that holds the GPU lease; raise the limit on processes");
}

} // namespace gpubind
