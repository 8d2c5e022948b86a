// How the lease helper comes to be a process of its own, with nothing of the job's.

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

// The process that is spawned forks and ends at once, so the program finds no child of ours.
bool spawn_helper(const Descriptor& door) {
  Environment environment(environ);
  environment.unset("LD_PRELOAD");
  environment.unset(undo_variable);
  try {
    return Child({.command = {std::string(lease_helper_name)},
                  .environment = environment,
                  .path = command_file(),
                  .input = door.get()})
               .wait() == 0;
  } catch (const Error&) {
    return false;
  }
}

bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return getpid() == 1 || is_subreaper != 0;
}

} // namespace

void leave_job(const std::vector<int>& keep) {
  setsid();
  prctl(PR_SET_NAME, lease_helper_name.data());
  // A signal to the whole job must not end the lease before the program has cleaned up.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  detach_descriptors(keep);
  [[maybe_unused]] const int ignored = chdir("/");
}

void start_lease_helper(const Descriptor& door) {
  // A container's first process adopts every orphan, and may wait for all its children. So a
  // child with no exit signal, which wait() passes over, adopts the helper in its place.
  const long foster = adopts_orphans() ? syscall(SYS_clone, 0, 0, 0, 0, 0) : -1;
  if (foster == 0) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    spawn_helper(door);
    leave_job({});
    wait(nullptr);
    _exit(0);
  }
  if (foster < 0 && !spawn_helper(door))
    fail("cannot start the process that holds the GPU lease; raise the limit on processes");
}

} // namespace gpubind
