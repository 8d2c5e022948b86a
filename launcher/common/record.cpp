#include "common/record.hpp"

#include "common/fields.hpp"

namespace gpubind {
namespace {

template <class R, class Visit>
void for_each_field(R& record, Visit visit) {
  visit("launcher", record.launcher);
  visit("rank", record.rank);
  visit("size", record.size);
  visit("seen", record.seen);
  visit("pool", record.pool);
  visit("cpus", record.cpus);
  visit("nodes", record.nodes);
  visit("memory", record.memory);
  visit("gpus", record.gpus);
  visit("uuids", record.uuids);
  visit("names", record.names);
  visit("taken", record.taken);
  visit("leased", record.leased);
  visit("unset-memory", record.drops_memory_policy);
  visit("defaults", record.defaults);
  visit("view", record.view);
  visit("visible", record.visible);
  visit("count", record.visible_count);
  visit("hip", record.hip_count);
  visit("home", record.home);
  visit("fold", record.fold_below);
  visit("near", record.near);
  visit("steer", record.steer);
  visit("peer", record.peer);
  visit("render", record.render);
  visit("follow", record.follow);
  visit("follow-memory", record.follow_memory);
  visit("keep", record.keeps_cpus);
  visit("strict", record.strict);
  visit("verbose", record.verbose);
  visit("mode", record.mode);
  visit("order", record.order);
  visit("grant", record.grant);
  visit("workers-only", record.workers_only);
  visit("warning", record.warning);
  visit("report", record.report);
  visit("log", record.log);
  visit("job", record.job);
  visit("step", record.step);
  visit("user", record.user);
  visit("gpu-count", record.gpu_count);
  visit("near-enough", record.near_enough);
  visit("due", record.due);
  visit("quota", record.quota);
}

} // namespace

void write_record(Writer& out, const Record& record) {
  write_fields(out, [&](auto visit) { for_each_field(record, visit); });
}

bool parse_record(std::string_view text, Record& record) {
  return parse_fields(text, [&](auto visit) { for_each_field(record, visit); }) &&
         record.home >= 0 && record.visible_count >= 0;
}

std::optional<Record> parse_record(std::string_view text) {
  Record record;
  return parse_record(text, record) ? std::optional(record) : std::nullopt;
}

std::optional<CpuSet> cpus_near(const Record& record, std::string_view pci) {
  for (std::string_view domains = record.near; !domains.empty();) {
    std::string_view cpus = take_field(domains, '/');
    if (has_field(take_field(cpus, '='), pci))
      return CpuSet::parse(cpus);
  }
  return std::nullopt;
}

uint64_t visible_fingerprint(Variables variables) {
  return fingerprint(variables.get("CUDA_VISIBLE_DEVICES").value_or("(unset)"));
}

} // namespace gpubind
