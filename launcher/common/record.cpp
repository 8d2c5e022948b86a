#include "common/record.hpp"

namespace gpubind {
namespace {

constexpr std::string_view version = "v1";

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
}

template <class T>
std::optional<T> parse_field(std::string_view text) {
  if constexpr (Mode<T>)
    return parse_mode<T>(text);
  else if constexpr (std::same_as<T, bool>)
    return parse_switch(text);
  else if constexpr (std::integral<T>)
    return parse_number<T>(text);
  else if constexpr (std::same_as<T, std::string_view>)
    return text;
  else
    return T::parse(text);
}

} // namespace

void write_record(Writer& out, const Record& record) {
  out << version;
  for_each_field(record, [&]<class T>(std::string_view key, const T& value) {
    out << ";" << key << "=";
    if constexpr (Mode<T>)
      out << word_for(value);
    else if constexpr (std::same_as<T, bool>)
      out << (value ? "1" : "0");
    else
      out << value;
  });
}

bool parse_record(std::string_view text, Record& record) {
  if (take_field(text, ';') != version || text.empty())
    return false;
  bool valid = true;
  while (valid && !text.empty()) {
    std::string_view value = take_field(text, ';');
    const std::string_view key = take_field(value, '=');
    for_each_field(record, [&]<class T>(std::string_view name, T& field) {
      if (name != key)
        return;
      const auto parsed = parse_field<T>(value);
      valid = parsed.has_value();
      if (parsed)
        field = *parsed;
    });
  }
  return valid && record.home >= 0 && record.visible_count >= 0;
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
