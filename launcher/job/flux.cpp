#include "job/flux.hpp"

#include "job/adapter.hpp"
#include "job/program.hpp"
#include "os/child.hpp"
#include "os/files.hpp"

#include <map>
#include <nlohmann/json.hpp>

namespace gpubind {
namespace {

using Ranges = std::vector<std::pair<int, int>>;

// Parses a list such as `0-3,8`, which Flux calls an idset. We keep the ranges as pairs, because a
// job can have more tasks or nodes than an IndexSet holds. A malformed list gives no ranges.
Ranges parse_ranges(std::string_view list) {
  Ranges ranges;
  for (std::string_view range : split(trim(list), ',')) {
    const auto first = parse_number(take_field(range, '-'));
    const auto last = range.empty() ? first : parse_number(range);
    if (!first || !last || *first < 0 || *last < *first || *last > 1 << 28)
      return {};
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

std::string ask_flux(const Environment& job, std::vector<std::string> words) {
  const std::string flux = search_program("flux", job);
  if (flux.empty() || !job.has("FLUX_URI") || !job.has("FLUX_JOB_ID"))
    return "";
  Environment environment = job;
  environment.unset("LD_PRELOAD");
  words.insert(words.begin(), flux);
  return run_child({words, environment}, std::chrono::seconds(30)).output;
}

std::optional<std::vector<int>> ask_flux_for_gpus(const Environment& environment) {
  const bool one_node = environment.text("FLUX_JOB_NNODES") == "1";
  const auto share = one_node ? FluxShare{} : ask_flux_for_share(environment);
  const std::string job(environment.text("FLUX_JOB_ID"));
  return share ? parse_node_gpus(ask_flux(environment, {"job", "info", job, "R"}), share->node)
               : std::nullopt;
}

// Decides whether the visible list holds this task's own GPUs. If it is as long as the list of GPUs
// that Flux has given the job on this node, all the tasks have the same list, and will divide it.
// Otherwise the task keeps its GPUs.
void read_task_gpus(Job& job) {
  const size_t list_size = job.gpus.allowed.size();
  if (!job.gpus.listed || list_size == 0 || job.size == 1 ||
      list_size == job.gpus.reachable.size() || (job.size > 0 && !job.environment.has("FLUX_URI")))
    return;
  const auto indexes = job.size > 0 ? ask_flux_for_gpus(job.environment) : std::nullopt;
  if (indexes && indexes->size() == list_size)
    return;
  GpuList all;
  for (const size_t index : indexes.value_or(std::vector<int>{}))
    all.push_back(index < job.gpus.reachable.size() ? job.gpus.reachable[index] : nullptr);
  keep_gpus(job, all);
  if (!indexes && list_size > 1)
    job.remarks.add(
        Severity::degraded, Code{"flux-silent"}, "Flux does not tell whether other ",
        "tasks have these GPUs too, so this one keeps them all; put `flux` on the PATH");
}

} // namespace

std::optional<FluxShare> parse_task_map(std::string_view text, int task) {
  for (int node = 0; !text.empty(); ++node) {
    int64_t tasks = 0;
    bool ours = false;
    for (const auto& [first, last] : parse_ranges(take_field(text, ';'))) {
      tasks += last - first + 1;
      ours = ours || (first <= task && task <= last);
    }
    if (ours && tasks <= max_ranks)
      return FluxShare{node, static_cast<int>(tasks)};
  }
  return std::nullopt;
}

std::optional<std::vector<int>> parse_node_gpus(std::string_view resources, int node) {
  // R names each node by the rank of the Flux broker that runs on it. The job's nodes count in the
  // order of those ranks, so we sort the entries by rank.
  std::map<std::pair<int, int>, std::string> gpus_of_ranks;
  try {
    const auto document = nlohmann::json::parse(resources);
    for (const auto& entry : document.at("execution").at("R_lite"))
      for (const auto& range : parse_ranges(entry.at("rank").get<std::string>()))
        gpus_of_ranks[range] = entry.at("children").value("gpu", "");
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  for (const auto& [range, gpus] : gpus_of_ranks)
    if ((node -= range.second - range.first + 1) < 0)
      if (const auto set = CpuSet::parse(gpus))
        return std::vector<int>(set->begin(), set->end());
  return std::nullopt;
}

std::optional<FluxShare> ask_flux_for_share(const Environment& environment) {
  const auto task = parse_number(environment.text("FLUX_TASK_RANK"));
  const std::string job(environment.text("FLUX_JOB_ID"));
  return task ? parse_task_map(ask_flux(environment, {"job", "taskmap", "--to=raw", job}), *task)
              : std::nullopt;
}

void read_flux_job(Job& job, const Evidence& evidence) {
  job.cpus_granted = true;
  read_daemon_cpus(job, evidence);
  read_task_gpus(job);
}

} // namespace gpubind
