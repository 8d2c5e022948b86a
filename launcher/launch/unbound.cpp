#include "launch/unbound.hpp"

#include "launch/exec.hpp"
#include "launch/forward.hpp"
#include "launch/program_environment.hpp"

namespace gpubind {

void execute_unbound(Invocation& call, const std::string& path) {
  Request& request = call.request;
  const std::vector<const char*>& words = call.arguments.operands;
  std::vector<std::string> command(words.begin(), words.end());
  Environment environment = call.inherited;
  std::optional<Decision> decision;
  if (!request.gpus.empty() || request.free_gpus) {
    Target target = classify_command(call, words, path);
    if (request.free_gpus && request.free_count == 0 && call.earlier.lease.empty()) {
      const int ranks = target.is_rank ? target.rank.size : 1;
      if (target.role == Role::whole_job || ranks == 0)
        fail(
            "unbound, the job's ranks cannot be counted for its lease; give --gpus free:N, with N ",
            "the number of GPUs");
      request.free_count = ranks * std::max(request.gpus_per_rank, 1);
    }
    // Plan the process as a job launcher in `safe`, whatever it is. It then sees all the chosen
    // GPUs, and keeps its CPUs.
    target.role = Role::whole_job;
    target.only_forwards_options = false;
    request.mode = RunMode::safe;
    if (Remarks ignored; (decision = decide(call, target, ignored))) {
      environment = bound_environment(call, target, *decision);
      keep_lease(decision->lease.connection);
    }
  }
  forward_variables(command, path, environment);
  execute(path, command, environment);
}

} // namespace gpubind
