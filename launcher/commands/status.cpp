// `gpubind status`.

#include "commands/commands.hpp"
#include "core/lists.hpp"
#include "effects/report/status_json.hpp"
#include "effects/report/style.hpp"
#include "system/files.hpp"

#include <set>
#include <thread>

namespace gpubind {
namespace {

std::vector<pid_t> parse_pids(const std::vector<const char*>& operands) {
  std::set<pid_t> pids;
  for (const std::string& item : list_items(join(operands, " "))) {
    const auto pid = parse_number(item);
    if (!pid || *pid <= 0)
      fail(quote(item), " is no process id; give numbers, or none for all of your GPU processes");
    pids.insert(*pid);
  }
  return {pids.begin(), pids.end()};
}

TableRow row_for(const Observed& process, const Verdicts& verdicts) {
  std::string name = process.name;
  std::ranges::replace_if(
      name, [](char c) { return c < ' ' || c > '~'; }, '?');
  const std::string gpus = join(process.gpus, ",", &Gpu::index) + (process.gpus_assumed ? "?" : "");
  const auto& share = verdicts.local_page_share;
  const bool sound = verdicts.findings.empty();
  return {{cat(process.pid), name, process.rank ? cat(*process.rank) : "-",
           gpus.empty() ? "-" : gpus, cat(process.cpus()),
           share ? cat(nearest_whole(*share * 100), "%") : "?",
           sound ? "ok" : join(verdicts.findings, ",", &Finding::kind)},
          sound ? green : red};
}

std::string draw_status(const Survey& survey, const std::vector<Verdicts>& verdicts,
                        const Style& style) {
  std::vector<TableRow> rows{{{"PID", "NAME", "RANK", "GPUS", "CPUS", "LOCAL", "VERDICT"}}};
  std::string details;
  for (size_t i = 0; i < verdicts.size(); ++i) {
    const Observed& process = survey.processes[i];
    rows.push_back(row_for(process, verdicts[i]));
    for (const Finding& finding : verdicts[i].findings)
      details += cat("\n", hang(cat(process.pid, " "), cat(finding.kind, ": ", finding.cause)),
                     hang("  cure: ", finding.cure));
  }
  for (const std::string& note : survey.notes)
    details += hang("note: ", note);
  return (verdicts.empty() ? "No GPU process to show.\n" : draw_table(rows, style)) + details;
}

} // namespace

int status_command(Invocation& call) {
  const Request& request = call.request;
  const std::vector<pid_t> pids = parse_pids(call.arguments.operands);
  const Machine machine = load_machine(call, {});
  const bool redraw = request.watch && !request.json && isatty(STDOUT_FILENO) == 1;
  int status = 0;
  while (true) {
    const Survey survey = survey_processes(machine, pids, std::chrono::seconds(request.timeout));
    const std::vector<Verdicts> verdicts = judge(machine, survey.processes);
    print(cat(redraw ? "\033[H\033[2J" : "",
              request.json ? status_json(survey, verdicts)
                           : draw_status(survey, verdicts, Style::for_stdout(call.environment))));
    status = all_sound(verdicts) ? status : 1;
    if (!request.watch || (!pids.empty() && verdicts.empty()))
      return status;
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
}

} // namespace gpubind
