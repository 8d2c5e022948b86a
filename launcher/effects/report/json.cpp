#include "effects/report/json.hpp"

#include "effects/report/json_parts.hpp"

namespace gpubind {
namespace {

Json rank_json(const Placement& rank) {
  Json variables = Json::object();
  for (const Assignment& variable : rank.variables)
    variables[variable.name] = variable.value;
  return {{"local_rank", or_null(rank.rank)},
          {"gpus", array_of(rank.gpus, [](const GrantedGpu& g) { return gpu_json(g.gpu); })},
          {"cpus", numbers(rank.cpus)},
          {"memory_nodes", numbers(rank.memory_nodes)},
          {"nic", rank.nic != nullptr ? Json(rank.nic->name) : Json()},
          {"nics", array_of(rank.nics, [](const Nic* nic) { return nic->name; })},
          {"env", std::move(variables)}};
}

Json remark_json(const Remark& remark) {
  return {{"code", remark.code},
          {"severity", word_for(remark.severity)},
          {"local_rank", or_null(remark.rank)},
          {"text", remark.text}};
}

} // namespace

std::string plan_json(const Plan& plan, const Remarks& remarks) {
  Json warnings = Json::array();
  for (const Remark& remark : remarks)
    if (remark.severity != Severity::reason)
      warnings.push_back(remark.text);
  // An ordered object copies its values when it grows, so the large one goes in last.
  Json document{{"version", json_version},
                {"view", word_for(plan.view)},
                {"memory", word_for(plan.memory)},
                {"ranks", nullptr},
                {"warnings", warnings},
                {"remarks", array_of(remarks, remark_json)}};
  document["ranks"] = array_of(plan.ranks, rank_json);
  return dump(document);
}

std::string doctor_json(const std::vector<Check>& checks, bool healthy) {
  return dump({{"version", json_version},
               {"ok", healthy},
               {"checks", array_of(checks, [](const Check& check) {
                  return Json{{"name", check.name},
                              {"status", word_for(check.health)},
                              {"detail", check.detail}};
                })}});
}

} // namespace gpubind
