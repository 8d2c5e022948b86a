// The probe's steps that concern its own process, and need no GPU.

#include "common/move.hpp"
#include "os/tools_helper.hpp"
#include "planner/text.hpp"
#include "tools/checks/probe_steps.hpp"

#include <linux/capability.h>
#include <set>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace gpubind::probe {

// When libcuda starts, it loads missing kernel modules and creates missing device files if it can:
// by itself if it runs as root, and otherwise through the setuid program nvidia-modprobe. `doctor`
// and `bandwidth` must not change the node, so this step takes both ways away.
void drop_privileges() {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  syscall(SYS_capset, &header, none.data());
}

std::string variable_value(Argument name) {
  return std::string(Variables(environ).text(name));
}

std::string planned_gpu() {
  const std::string gpus = variable_value("GPUBIND_PLACED_GPUS");
  return gpus.substr(0, gpus.find(','));
}

void start_thread() {
  std::thread(pause).detach();
}

std::string cpus_of_threads() {
  std::set<std::string> masks;
  for_each_thread(0, [&](pid_t /*id*/, const CpuSet& cpus) { masks.insert(cat(cpus)); });
  return join(masks, " and ");
}

// The child is another probe. It keeps the shim in its LD_PRELOAD, as a program's child would.
std::string cpus_of_child() {
  const ChildSetup setup{helper_command({"probe", "cpus"}), Environment(environ)};
  return std::string(trim(run_child(setup, std::chrono::seconds(60)).output));
}

} // namespace gpubind::probe
