#include "tools/checks/selftest_jobs.hpp"

#include "common/rank.hpp"
#include "launch/preload.hpp"
#include "os/installed.hpp"
#include "os/tools_helper.hpp"

#include <unistd.h>

namespace gpubind::checks {
namespace {

// Returns our own variables without the shim, without gpubind's options and records, and without
// the rank that a job launcher may have given us. The three variables of gpubind that describe the
// node are kept.
Environment plain_environment() {
  const Environment inherited(environ);
  Environment plain = inherited;
  for (std::string_view entry : inherited.entries())
    if (const std::string_view name = take_field(entry, '=');
        name.starts_with("GPUBIND_") &&
        !has_field("GPUBIND_TOPOLOGY,GPUBIND_SYSROOT,GPUBIND_CACHE", name))
      plain.unset(name);
  for (const JobLauncher& launcher : job_launchers())
    plain.unset(launcher.rank_variable);
  plain.set("GPUBIND_CONFIG", "/dev/null");
  plain.set("GPUBIND_SITE_CONFIG", "/dev/null");
  drop_shim(plain);
  return plain;
}

// Returns `gpubind FLAGS --`, behind the helper `tied`. That helper makes the job end if the
// selftest is killed. The probe sees to that by itself, but gpubind and Python do not.
Strings gpubind_prefix(const Strings& flags) {
  return helper_command({"tied", command_file()}) + flags + Strings{"--"};
}

Strings answers_or_fail(const Node& node, const Strings& prefix, const Strings& steps,
                        const Environment& environment) {
  Output output =
      run_probe(prefix, steps, environment, std::min(node.limit, node.time_left()), Blame::nobody);
  const size_t done = output.lines.size();
  if (!output.problem.empty())
    fail(done < steps.size() ? cat("at `", steps[done], "`: ") : "at exit: ", output.problem);
  return std::move(output.lines);
}

} // namespace

Strings rank_flags(size_t number, size_t size) {
  return {"--local-rank", cat(number), "--local-size", cat(size)};
}

size_t test_job_size(const Node& node) {
  return std::max<size_t>(node.gpus.size(), 2);
}

Strings last_rank_flags(const Node& node, const Strings& more) {
  const size_t size = test_job_size(node);
  return rank_flags(size - 1, size) + more;
}

Strings probe_with_gpubind(const Node& node, const Strings& flags, const Strings& steps) {
  return answers_or_fail(node, gpubind_prefix(flags), steps, plain_environment());
}

Strings probe_without_gpubind(const Node& node, const Strings& steps) {
  return answers_or_fail(node, {}, steps, plain_environment());
}

Strings probe_with_preload(const Node& node, const Strings& steps) {
  // We copy the variables by which the command preloads the shim. LD_PRELOAD cannot hold a path
  // with a space in it, so for such a path the command also sets LD_LIBRARY_PATH.
  const Strings found =
      probe_with_gpubind(node, {}, {"variable:LD_PRELOAD", "variable:LD_LIBRARY_PATH"});
  Environment environment = plain_environment();
  environment.set("LD_PRELOAD", found[0]);
  if (found[1] != probe::empty_answer)
    environment.set("LD_LIBRARY_PATH", found[1]);
  environment.set("GPUBIND_LOCAL_RANK", cat(node.gpus.size() - 1));
  environment.set("GPUBIND_LOCAL_SIZE", cat(node.gpus.size()));
  return answers_or_fail(node, {}, steps, environment);
}

Output run_with_gpubind(const Node& node, const Strings& flags, const Strings& command) {
  return run_job(gpubind_prefix(flags) + command, plain_environment(), node.time_left(),
                 Blame::nobody);
}

} // namespace gpubind::checks
