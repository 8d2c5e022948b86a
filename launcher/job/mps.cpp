#include "job/mps.hpp"

#include "common/programs.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/text.hpp"

#include <cerrno>
#include <csignal>

namespace gpubind {

bool mps_may_renumber(const Environment& environment, const std::string& root) {
  const std::string_view named = environment.text(mps_variable);
  const std::string pid_file =
      cat(named.empty() ? root + "/tmp/nvidia-mps" : cat(named), "/nvidia-cuda-mps-control.pid");
  // Read only a regular file. Any user can create this folder in /tmp and put a named pipe there,
  // and reading that would block for ever.
  const auto pid =
      is_regular_file(pid_file) ? parse_number(read_attribute(pid_file)) : std::nullopt;
  if (!(pid > 0) || (kill(*pid, 0) != 0 && errno == ESRCH))
    return !named.empty(); // no daemon runs yet, but a rank may be about to start one there
  const std::optional<Environment> daemon = read_environment(*pid);
  constexpr std::string_view list = "CUDA_VISIBLE_DEVICES";
  return !daemon || (daemon->get(list) && daemon->get(list) != environment.get(list));
}

} // namespace gpubind
