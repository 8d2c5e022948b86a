// `gpubind bandwidth` times copies between the GPUs and near and far memory, and between two GPUs.

#include "job/read.hpp"
#include "os/files.hpp"
#include "tools/checks/run_checks.hpp"
#include "tools/cli/commands.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

int bandwidth_command(Invocation& call) {
  const Machine machine = load_machine(call.machine_source({}));
  const Job job = read_job(machine, call.environment, call.request);

  // Each check prints a table. The first check that fails ends the command with its error.
  std::string_view separator;
  const auto show = [&](const checks::Result& result) {
    if (result.outcome.status == checks::Status::fail)
      fail(result.outcome.detail);
    std::vector<TableRow> rows;
    for (const checks::Strings& cells : result.outcome.figures)
      rows.push_back({cells});
    print(cat(separator, draw_table(rows, Style())));
    separator = "\n";
  };
  checks::run_checks(Command::bandwidth,
                     {std::chrono::seconds(call.request.timeout), call.root(), &machine, &job},
                     show);
  return 0;
}

} // namespace gpubind
