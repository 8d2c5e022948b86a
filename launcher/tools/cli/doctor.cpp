// `gpubind doctor`.

#include "tools/cli/commands.hpp"
#include "job/read.hpp"
#include "os/files.hpp"
#include "tools/output/json.hpp"
#include "tools/output/style.hpp"

namespace gpubind {
namespace {

std::string draw_check(const Check& check, const Style& style) {
  const std::string word = pad(word_for(check.health), 4);
  const Colour colour = check.health == Health::fail   ? red
                        : check.health == Health::warn ? amber
                                                       : green;
  return cat(check.health == Health::skip ? word : style.paint(word, colour), "  ",
             pad(check.name, 15), check.detail, "\n");
}

} // namespace

int doctor_command(Invocation& call) {
  const Request& request = call.request;
  const Machine machine = load_machine(call.machine_source({.cache = false}));
  const Rank rank = call.rank ? call.rank : find_rank(call.environment.variables());
  const Job job = read_job(machine, call.environment, request, rank);
  std::vector<Check> checks = check_node(machine, job, call.root());
  // A job that asked for no GPU gives CUDA nothing to start on, which is no fault of the node.
  const bool none_asked = job.gpus.allowed.empty() && job.gpus.vendor != nullptr &&
                          (job.gpus.listed || job.gpus.reachable.empty());
  if (none_asked || (job.gpus.vendor != nullptr && !job.gpus.vendor->cuda)) {
    checks.push_back({"cuda", Health::skip, "this job has no NVIDIA GPU"});
  } else {
    const auto more = check_cuda(machine, job, call.root(), std::chrono::seconds(request.timeout));
    checks.insert(checks.begin() + 1, more.begin(), more.end());
  }
  const bool healthy = std::ranges::max(checks, {}, &Check::health).health <
                       (request.strict ? Health::warn : Health::fail);
  const Style style = Style::for_stdout(call.environment);
  print(request.json ? doctor_json(checks, healthy) : join(checks, "", [&](const Check& check) {
    return draw_check(check, style);
  }));
  return healthy ? 0 : 1;
}

} // namespace gpubind
