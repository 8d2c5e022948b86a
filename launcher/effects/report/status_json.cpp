#include "effects/report/status_json.hpp"

#include "effects/report/json_parts.hpp"

namespace gpubind {
namespace {

Json process_json(const Observed& process, const Verdicts& verdicts) {
  return {{"pid", process.pid},
          {"name", process.name},
          {"local_rank", or_null(process.rank)},
          {"gpus", array_of(process.gpus, gpu_json)},
          {"gpus_assumed", process.gpus_assumed},
          {"cpus", numbers(process.cpus())},
          {"threads", process.threads.size()},
          {"local_page_share", or_null(verdicts.local_page_share)},
          {"findings", array_of(verdicts.findings, [](const Finding& finding) {
             return Json{{"kind", finding.kind}, {"cause", finding.cause}, {"cure", finding.cure}};
           })}};
}

} // namespace

std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts) {
  Json processes = Json::array();
  for (size_t i = 0; i < verdicts.size(); ++i)
    processes.push_back(process_json(survey.processes[i], verdicts[i]));
  return dump({{"version", json_version},
               {"ok", all_sound(verdicts)},
               {"processes", processes},
               {"warnings", survey.notes}});
}

} // namespace gpubind
