// `gpubind bandwidth`.

#include "tools/checks/bandwidth.hpp"
#include "tools/cli/commands.hpp"
#include "job/read.hpp"
#include "os/files.hpp"
#include "tools/output/style.hpp"

namespace gpubind {
namespace {

std::string tabulate(std::vector<std::string> heading, const Measurements& measurements) {
  std::vector<TableRow> rows{{std::move(heading)}};
  for (const std::vector<std::string>& cells : measurements)
    rows.push_back({cells});
  return draw_table(rows, Style());
}

} // namespace

int bandwidth_command(Invocation& call) {
  const Machine machine = load_machine(call.machine_source({}));
  const Job job = read_job(machine, call.environment, call.request);
  const std::chrono::seconds limit(call.request.timeout);
  print(tabulate({"GPU", "NUMA", "PLACE", "TO GPU (GB/s)", "FROM GPU (GB/s)"},
                 measure_host_copies(machine, job, limit)));
  if (const Measurements peers = measure_peer_access(limit); !peers.empty())
    print("\n" + tabulate({"PEER ACCESS", "RESULT"}, peers));
  return 0;
}

} // namespace gpubind
