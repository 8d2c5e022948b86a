// `gpubind doctor` tells whether this node is fit to run a GPU job. It changes nothing on the node.

#include "job/read.hpp"
#include "os/files.hpp"
#include "tools/checks/results_json.hpp"
#include "tools/cli/commands.hpp"
#include "tools/output/style.hpp"

namespace gpubind {
namespace {

std::string doctor_line(const checks::Result& result, const Style& style) {
  using checks::Status;
  const Status status = result.outcome.status;
  const std::string word = pad(word_for(status), 4);
  const Colour colour = status == Status::fail ? red : status == Status::warn ? amber : green;
  return cat(status == Status::skip ? word : style.paint(word, colour), "  ", pad(result.name, 15),
             result.outcome.detail, "\n");
}

std::string doctor_json(const std::vector<checks::Result>& results, bool healthy) {
  return dump({{"version", json_version},
               {"ok", healthy},
               {"checks", results_json(results, word_for<checks::Status>)}});
}

} // namespace

int doctor_command(Invocation& call) {
  const Request& request = call.request;
  const Machine machine = load_machine(call.machine_source({.cache = false}));
  const Rank rank = call.rank ? call.rank : find_rank(call.environment.variables());
  const Job job = read_job(machine, call.environment, request, rank);
  const std::vector<checks::Result> results = checks::run_checks(
      Command::doctor, {std::chrono::seconds(request.timeout), call.root(), &machine, &job});

  const bool healthy = count_with_status(results, checks::Status::fail) == 0 &&
                       (!request.strict || count_with_status(results, checks::Status::warn) == 0);
  const Style style = Style::for_stdout(call.environment);
  const auto line = [&](const checks::Result& result) { return doctor_line(result, style); };
  print(request.json ? doctor_json(results, healthy) : join(results, "", line));
  return healthy ? 0 : 1;
}

} // namespace gpubind
