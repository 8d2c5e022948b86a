#include "effects/report/status_json.hpp"

#include "effects/report/json_parts.hpp"

namespace gpubind {
namespace {

Json finding_json(const Finding& finding) {
  return {{"kind", finding.kind}, {"cause", finding.cause}, {"cure", finding.cure}};
}

Json process_json(const Observed& process, const Verdicts& verdicts) {
  return {{"pid", process.pid},
          {"name", process.name},
          {"local_rank", or_null(process.rank)},
          {"gpus", array_of(process.gpus, gpu_json)},
          {"gpus_assumed", process.gpus_assumed},
          {"cpus", numbers(process.cpus())},
          {"threads", process.threads.size()},
          {"local_page_share", or_null(verdicts.local_page_share)},
          {"findings", array_of(verdicts.findings, finding_json)},
          {"renders_on", array_of(process.rendered, gpu_json)}};
}

Json lease_json(const LeaseListing& job) {
  const LeaseEntry& entry = job.entry;
  const auto if_known = [](const auto& value, bool known) { return known ? Json(value) : Json(); };
  return {{"state", word_for(entry.state)},
          {"user", if_known(job.user, !job.user.empty())},
          {"uid", or_null(entry.user)},
          {"pid", if_known(entry.pid, entry.pid > 0)},
          {"name", if_known(job.name, !job.name.empty())},
          {"count", if_known(entry.count, entry.count > 0)},
          {"gpus", array_of(job.gpus, [](const GrantedGpu& one) { return gpu_json(one.gpu); })},
          {"jobs_per_gpu", entry.jobs_per_gpu},
          {"since", if_known(entry.since, entry.since > 0)}};
}

} // namespace

std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts,
                        const std::vector<LeaseListing>& leases) {
  Json held = Json::array();
  Json queue = Json::array();
  for (const LeaseListing& job : leases)
    (job.entry.holds() ? held : queue).push_back(lease_json(job));
  Json processes = Json::array();
  for (size_t i = 0; i < verdicts.size(); ++i)
    processes.push_back(process_json(survey.processes[i], verdicts[i]));
  return dump({{"version", json_version},
               {"ok", all_sound(verdicts)},
               {"processes", processes},
               {"warnings", survey.notes},
               {"leases", held},
               {"queue", queue}});
}

std::string fix_json(const Mending& mending, bool dry_run) {
  Json processes = Json::array();
  for (size_t i = 0; i < mending.changes.size(); ++i) {
    const Changes& changes = mending.changes[i];
    const Observed& process = mending.before.processes[i];
    processes.push_back(
        {{"pid", process.pid},
         {"before", process_json(process, mending.verdicts_before[i])},
         {"after", process_json(mending.after.processes[i], mending.verdicts_after[i])},
         {"threads_moved", changes.threads_moved},
         {"threads_pinned", changes.threads_pinned},
         {"bytes_moved", changes.bytes_moved},
         {"notes", changes.notes}});
  }
  return dump({{"version", json_version},
               {"ok", all_sound(mending.verdicts_after)},
               {"dry_run", dry_run},
               {"processes", processes},
               {"warnings", mending.after.notes}});
}

} // namespace gpubind
