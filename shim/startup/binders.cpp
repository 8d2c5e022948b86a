#include "startup/binders.hpp"

#include "ask/answer.hpp"
#include "common/kernel.hpp"
#include "common/undo_record.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

constinit const CpuSet* own_cpus = nullptr; // while the mask is wider

// Our default counted the rank's cores. Without it, OpenMP counts those that the user has chosen.
void drop_thread_count(const Record& record, char** environment) {
  constexpr std::string_view name = "OMP_NUM_THREADS";
  std::array<char, 48> buffer{};
  Writer mark(buffer);
  mark << name << ":" << fingerprint(Variables(environment).text(name));
  if (!has_field(record.defaults, mark.text()))
    return;
  *std::remove_if(environment, environment + count_entries(environment),
                  [&](const char* entry) { return Variables::defines(entry, name); }) = nullptr;
  explain("this process was moved from the rank's CPUs, so ", name, " is unset");
}

bool only_reports(std::span<const char* const> command) {
  return std::ranges::any_of(command.subspan(1, std::min<size_t>(command.size() - 1, 2)),
                             [](const char* word) { return has_field("-s,--show,--get", word); });
}

bool has_our_preference(const Record& record) {
  const MemoryPolicy policy = get_memory_policy();
  return record.memory == MemoryMode::prefer && policy.mode == record.memory &&
         policy.nodes == record.nodes;
}

__attribute__((noinline)) CpuSet jobs_cpus(const Record& record, Variables variables) {
  const UndoRecord undo = read_undo_record(variables).value_or(UndoRecord{});
  return record.cpus | record.pool | CpuSet::parse(undo.cpus).value_or(CpuSet{});
}

} // namespace

void make_way_for_binders(const Record& record, std::span<const char* const> command,
                          char** environment) {
  if (record.cpus.empty())
    return;
  if (get_affinity() != record.cpus)
    return drop_thread_count(record, environment);
  const std::string_view program = base_name(command[0]);
  // Memory is to follow the CPUs that the binder picks, unless it sets a policy of its own.
  if (has_field("numactl,taskset,hwloc-bind", program) && !only_reports(command) &&
      has_our_preference(record))
    clear_memory_policy();
  // numactl refuses CPUs outside the mask that libnuma found when it started. The mask is narrowed
  // again before numactl acts, so that one which sets only memory leaves the rank its cores.
  if (program == "numactl" && set_affinity(jobs_cpus(record, Variables(environment))) == 0)
    own_cpus = &record.cpus;
}

void finish_making_way() {
  if (own_cpus != nullptr)
    set_affinity(*own_cpus);
  own_cpus = nullptr;
}

} // namespace gpubind
