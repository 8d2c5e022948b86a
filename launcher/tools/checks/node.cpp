// Starts the selftest's jobs, in an environment that is free of the user's job and options.

#include "common/rank.hpp"
#include "launch/exec.hpp"
#include "os/files.hpp"
#include "os/installed.hpp"
#include "os/tools_helper.hpp"

#include "tools/checks/check.hpp"
#include <cstring>

namespace gpubind::selftest {
namespace {

using std::chrono::seconds;

// What describes the node stays. The ranks of an enclosing job and all options go.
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

} // namespace

Ending run_program(const Words& command, const Environment& environment, seconds limit) {
  const ChildResult result = run_child({.command = helper_command(Words{"tied"} + command),
                                        .environment = environment,
                                        .own_group = true},
                                       limit);
  Ending ending{{}, "", result.timed_out};
  for (const std::string_view line : split(result.output, '\n'))
    ending.lines.emplace_back(line);
  if (result.timed_out)
    ending.complaint = cat("no answer in ", limit.count(), " s");
  else if (result.signal != 0)
    ending.complaint = cat("a crash (", strsignal(result.signal), ")");
  else if (result.exit_status != 0)
    ending.complaint =
        result.last_error().empty() ? cat("exit status ", result.exit_status) : result.last_error();
  return ending;
}

void expect(std::string_view what, std::string_view found, std::string_view wanted) {
  if (found != wanted)
    fail(what, " is ", found, ", but should be ", wanted);
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The whole ends within two minutes, unless the user has asked for more patience.
Node::Node(std::string launcher, seconds limit)
    : launcher_(std::move(launcher)), environment_(plain_environment()), limit_(limit),
      deadline_(std::chrono::steady_clock::now() + std::max(seconds(115), limit * 23 / 6)) {}

Words Node::rank(size_t number, size_t size) {
  return {"--local-rank", cat(number), "--local-size", cat(size)};
}

Words Node::last_rank(const Words& more) const {
  const size_t size = std::max<size_t>(gpus.size(), 2);
  return rank(size - 1, size) + more;
}

std::string Node::file(std::string_view name) {
  return private_file(name);
}

seconds Node::time_left() const {
  return std::chrono::floor<seconds>(deadline_ - std::chrono::steady_clock::now());
}

Words Node::answers(const Words& prefix, const Words& steps, const Environment& environment) const {
  Ending ending = run_program(prefix + helper_command({"probe"}) + steps, environment,
                              std::min(limit_, time_left()));
  const size_t done = ending.lines.size();
  if (!ending.complaint.empty() || done != steps.size())
    fail(done < steps.size() ? cat("at `", steps[done], "`: ") : "at exit: ", ending.complaint);
  return std::move(ending.lines);
}

Words Node::probe(const Words& flags, const Words& steps) const {
  return answers(Words{launcher_} + flags + Words{"--"}, steps, environment_);
}

Words Node::probe_bare(const Words& steps) const {
  return answers({}, steps, environment_);
}

Words Node::probe_preloaded(const Words& steps) const {
  // The launcher knows where its shim is, also in a folder with a space in its name.
  const Words found = probe({}, {"variable:LD_PRELOAD", "variable:LD_LIBRARY_PATH"});
  Environment environment = environment_;
  environment.set("LD_PRELOAD", found[0]);
  if (found[1] != "-")
    environment.set("LD_LIBRARY_PATH", found[1]);
  environment.set("GPUBIND_LOCAL_RANK", cat(gpus.size() - 1));
  environment.set("GPUBIND_LOCAL_SIZE", cat(gpus.size()));
  return answers({}, steps, environment);
}

Ending Node::launch(const Words& flags, const Words& command) const {
  return run_program(Words{launcher_} + flags + Words{"--"} + command, environment_, time_left());
}

} // namespace gpubind::selftest
