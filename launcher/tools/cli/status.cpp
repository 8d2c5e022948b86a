// `gpubind status`: shows where running GPU processes are and what is wrong with that. It also
// lists the leases, the jobs that wait for one, and the idle GPUs.

#include "os/files.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/process_table.hpp"
#include "tools/output/emit.hpp"
#include "tools/output/json.hpp"

#include <thread>

namespace gpubind {
namespace {

std::string hint_at_fix(const std::vector<Verdicts>& verdicts) {
  const auto is_far = [](const Verdicts& one) {
    return one.has(FindingKind::far_cpus) || one.has(FindingKind::far_memory);
  };
  return std::ranges::any_of(verdicts, is_far)
             ? "\n`gpubind fix` moves threads and pages without a restart.\n"
             : "";
}

std::string duration_since(time_t since) {
  return time_span(std::max<time_t>(0, time(nullptr) - since));
}

std::string clock_time(time_t time) {
  std::array<char, 32> text{};
  tm local{};
  strftime(text.data(), text.size(), "%b %d %H:%M", localtime_r(&time, &local));
  return text.data();
}

TableRow row_for(const LeaseListing& job) {
  const LeaseEntry& entry = job.entry;
  std::string gpus = join(job.gpus, ",", [](const GrantedGpu& granted) {
    return granted.gpu != nullptr ? cat(granted.gpu->index) : printable(granted.name);
  });
  // A job that is still waiting shows how many GPUs it wants and from which, as in `2 of 0,1,3`.
  if (!entry.holds())
    gpus = cat(entry.count > 0 ? cat(entry.count) : "?", gpus.empty() ? "" : " of ", gpus);
  return {{cat(word_for(entry.state), entry.jobs_per_gpu > 1 ? cat(" 1/", entry.jobs_per_gpu) : ""),
           job.user.empty() ? "?" : printable(job.user), entry.pid > 0 ? cat(entry.pid) : "?",
           job.name.empty() ? "?" : printable(job.name), gpus,
           entry.since > 0 ? cat(clock_time(entry.since), " (", duration_since(entry.since), ")")
                           : "?"},
          entry.holds() ? green : amber};
}

std::string draw_leases(const std::vector<LeaseListing>& jobs, const Style& style) {
  std::vector<TableRow> rows{{{"LEASE", "USER", "PID", "NAME", "GPUS", "SINCE"}}};
  for (const LeaseListing& job : jobs)
    rows.push_back(row_for(job));
  std::string text = jobs.empty() ? "" : "\n" + draw_table(rows, style);
  for (const LeaseListing& job : jobs)
    if (!job.command.empty())
      text +=
          hang(cat(job.entry.pid, " will run: "), printable(join(job.command, " ", shell_word)));
  return text;
}

std::string draw_idle(const std::vector<IdleGpu>& idle) {
  const auto describe = [](const IdleGpu& one) {
    return cat(one.gpu->index,
               one.free_bytes ? cat(" (", *one.free_bytes / mebibyte, " MiB free)") : "");
  };
  return idle.empty() ? "" : "\n" + hang("Idle GPUs: ", join(idle, ", ", describe));
}

} // namespace

int status_command(Invocation& call) {
  const Request& request = call.request;
  const std::vector<pid_t> pids = parse_pids(call.arguments.operands);
  const Machine machine = load_machine(call.machine_source({}));
  const bool redraw = request.watch && !request.json && isatty(STDOUT_FILENO) == 1;
  const Style style = Style::for_stdout(call.environment);
  int status = 0;
  while (true) {
    Survey survey = survey_processes(machine, pids, std::chrono::seconds(request.timeout));
    sample_cpu_times(survey.processes);
    const std::vector<Verdicts> verdicts = judge(machine, survey.processes);
    const std::vector<LeaseListing> leases = list_leases(machine);
    const std::vector<IdleGpu> idle = list_idle_gpus(machine, leases, survey.gpu_users);
    print(cat(redraw ? "\033[H\033[2J" : "",
              request.json ? status_json(survey, verdicts, leases, idle)
                           : draw_processes(survey, verdicts, style, true) +
                                 draw_findings(survey, verdicts) + hint_at_fix(verdicts) +
                                 draw_leases(leases, style) + draw_idle(idle)));
    // Under --watch, a finding in any round makes the exit status 1.
    status = all_healthy(verdicts) ? status : 1;
    if (!request.watch || (!pids.empty() && verdicts.empty()))
      return status;
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
}

} // namespace gpubind
