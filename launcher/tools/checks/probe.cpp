#include "tools/checks/probe.hpp"

#include "os/files.hpp"
#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

#include <fcntl.h>
#include <map>

namespace gpubind::probe {
namespace {

// The functions of the steps have four signatures. These overloads turn each into the one that the
// table holds.
using Step = std::function<std::string(Argument)>;

Step step(std::string (*function)(Argument)) {
  return function;
}

Step step(std::string (*function)()) {
  return [function](Argument) { return function(); };
}

Step step(void (*function)(Argument)) {
  return [function](Argument argument) {
    function(argument);
    return std::string();
  };
}

Step step(void (*function)()) {
  return [function](Argument) {
    function();
    return std::string();
  };
}

// probe_steps.hpp says what each step does and what it answers.
const Step& find_step(std::string_view name) {
  static const std::map<std::string_view, Step> table{
      {"drop-privileges", step(drop_privileges)},
      {"variable", step(variable_value)},
      {"planned-gpu", step(planned_gpu)},
      {"thread", step(start_thread)},
      {"cpus", step(cpus_of_threads)},
      {"child", step(cpus_of_child)},
      // This step does nothing. The shim takes a process with this argument for a worker of
      // Python's multiprocessing.
      {"--multiprocessing-fork", step([] {})},

      {"has-libcuda", step(has_libcuda)},
      {"libcuda", step(libcuda_file)},
      {"init", step(initialise)},
      {"try-init", step(try_initialise)},
      {"describe", step(describe_driver)},
      {"gpus", step(list_gpus)},
      {"contexts", step(list_contexts)},
      {"open", step(open_device)},
      {"open-planned", step(open_planned_gpu)},
      {"where", step(current_gpu)},

      {"use-dlsym", step(load_cuda)},
      {"use-lookups", step(use_lookups)},
      {"lookups", step(hash_of_lookups)},

      {"kernel", step(run_kernel)},
      {"round-trip", step(copy_to_gpu_and_back)},

      {"peers", step(peer_matrix)},
      {"test-copy", step(make_test_copy)},
      {"linked-pair", step(find_linked_pair)},
      {"pair", step(open_pair)},
      {"copy", step(copy_within_pair)},
      {"enable", step(enable_pair)},
      {"disable", step(disable_pair)},
      {"direct", step(pair_state_in_driver)},

      {"try-runtime", step(try_runtime)},
      {"runtime", step(load_runtime)},
      {"get-device", step(runtime_get_device)},
      {"set-device", step(runtime_set_device)},
      {"use-runtime", step(runtime_make_context)},
      {"engine", step(open_engine)},

      {"renderers", step(list_renderers)},
      {"render", step(render_frame)},

      {"bind-cpus", step(bind_to_cpus)},
      {"bind-memory", step(bind_to_memory)},
      {"time-host-copies", step(time_host_copies)},
      {"time-peer-access", step(time_peer_access)},
  };
  const auto found = table.find(name);
  if (found == table.end())
    fail("there is no step ", quote(name), "; run `gpubind selftest`");
  return found->second;
}

} // namespace

void run_steps(std::span<char* const> steps) try {
  // A library may print to stdout, and the caller would take that for an answer. So the answers get
  // a descriptor of their own, and stdout is sent to stderr.
  const Descriptor answers(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  for (std::string_view text : steps) {
    const Step& run = find_step(take_field(text, ':'));
    const std::string answer = run(std::string(text));
    if (!write_all(answers.get(), cat(answer.empty() ? empty_answer : answer, "\n")))
      fail("the probe cannot write its answer");
  }
} catch (const std::exception& error) {
  // We skip the libraries' exit handlers. After a fault the driver may hang or crash in its own,
  // and the caller would then report that in place of the error.
  write_all(STDERR_FILENO, cat(error.what(), "\n"));
  _exit(exit_failure);
}

} // namespace gpubind::probe
