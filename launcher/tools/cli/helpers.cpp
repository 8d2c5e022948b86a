// The helpers. Some work may hang or crash, so another gpubind process starts this program as a
// child to do it (see os/tools_helper.hpp). Each helper prints its answer to stdout.
//
//   hardware ROOT         this machine, in the form of machine/serial.hpp
//   topology FILE         the machine that a file of hwloc XML describes, in the same form
//   nvml QUESTION CARDS   see tools/discovery/nvml.hpp
//   probe STEP...         see tools/checks/probe.hpp
//   tied COMMAND...       executes the command, which then ends if the caller is killed

#include "launch/exec.hpp"
#include "machine/serial.hpp"
#include "os/files.hpp"
#include "tools/checks/probe.hpp"
#include "tools/cli/commands.hpp"
#include "tools/discovery/hwloc.hpp"
#include "tools/discovery/kinds.hpp"
#include "tools/discovery/nvml.hpp"
#include "tools/discovery/pci_scan.hpp"

#include <csignal>
#include <sys/prctl.h>
#include <sys/resource.h>

namespace gpubind {
namespace {

// It prints nothing if hwloc cannot read the machine. The caller then says what to do.
void print_hardware(const std::string& root) {
  if (std::optional<Machine> machine = discover_cores()) {
    read_core_kinds(*machine, root);
    scan_pci(*machine, root);
    print(serialise(*machine));
  }
}

void print_topology(const std::string& path) {
  constexpr size_t max_topology_size = 16 * mebibyte;
  if (const auto machine = import_xml(read_text_file(path, max_topology_size, "topology")))
    print(serialise(*machine));
}

// A child in a process group of its own would outlive a caller that gets SIGKILL. Linux can send
// a child a signal when its parent ends, but only the child itself can ask for that. So this helper
// asks, and then executes the command, for which the request still holds.
[[noreturn]] void execute_tied(std::span<char* const> command) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  execute(command[0], {command.begin(), command.end()}, Environment(environ));
}

void run_named_helper(std::string_view name, std::span<char* const> operands) {
  if (name == "tied" && !operands.empty())
    execute_tied(operands);
  // A helper must not outlive its caller, nor leave a core file in the job's directory.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  if (name == "probe")
    return probe::run_steps(operands);

  print({"\0", 1}); // see `run_helper`
  if (name == "hardware" && operands.size() == 1)
    print_hardware(operands[0]);
  else if (name == "topology" && operands.size() == 1)
    print_topology(operands[0]);
  else if (name == "nvml" && operands.size() == 2)
    answer_from_nvml(operands[0], operands[1]);
  else
    fail("gpubind and gpubind-tools are of different versions; install gpubind again");
  _exit(0); // a preloaded tracer could otherwise print its summary into the answer
}

} // namespace

// The caller puts the error into a message of its own, so it is written with no prefix.
int helper_main(std::span<char* const> words) try {
  run_named_helper(words[0], words.subspan(1));
  return 0;
} catch (const std::exception& error) {
  write_all(STDERR_FILENO, cat(error.what(), "\n"));
  return exit_failure;
}

} // namespace gpubind
