#include "startup/binders.hpp"

#include "ask/answer.hpp"
#include "common/kernel.hpp"
#include "common/undo_record.hpp"
#include "follow/memory.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

constinit const CpuSet* cpus_to_restore = nullptr; // while the mask is wider

// Our default counted the rank's cores. Without it, OpenMP counts those that the user has chosen.
void drop_thread_count(const Record& record, char** environment) {
  constexpr std::string_view name = "OMP_NUM_THREADS";
  std::array<char, 48> buffer{};
  Writer our_default(buffer);
  our_default << name << ":" << fingerprint(Variables(environment).text(name));
  if (!has_field(record.defaults, our_default.text()))
    return;
  *std::remove_if(environment, environment + count_entries(environment),
                  [&](const char* entry) { return Variables::defines(entry, name); }) = nullptr;
  explain("this process was moved from the rank's CPUs, so ", name, " is unset");
}

// Whether numactl's CPUs count within those that it starts on, as `+0-1`, `!3` and `all` do.
bool has_relative_cpus(Words command) {
  for (size_t at = 1; at < command.size(); ++at) {
    std::string_view cpus = command[at];
    if (cpus.starts_with("-C") && cpus.size() > 2)
      cpus.remove_prefix(2);
    else if (!has_field("-C,--physcpubind", command[at - 1]) &&
             take_field(cpus, '=') != "--physcpubind")
      continue;
    return cpus == "all" || cpus.starts_with('+') || cpus.starts_with('!');
  }
  return false;
}

// A process that `safe` or `observe` has left on the CPUs that it was given gets no others.
__attribute__((noinline)) CpuSet cpus_for_numactl(const Record& record, Variables variables) {
  const UndoRecord undo = read_undo_record(variables).value_or(UndoRecord{});
  const CpuSet given = CpuSet::parse(undo.cpus).value_or(CpuSet{});
  return record.mode != RunMode::normal && given == record.cpus ? given
                                                                : record.cpus | record.pool | given;
}

} // namespace

void make_way_for_binders(const Record& record, std::span<const char* const> command,
                          char** environment) {
  if (record.cpus.empty())
    return;
  if (get_affinity() != record.cpus) {
    drop_preference_if_pinned_elsewhere(record);
    return drop_thread_count(record, environment);
  }
  // Memory is to follow the CPUs that the binder picks, unless it sets a policy of its own.
  if (is_binder(command[0], command.size() > 1 ? command[1] : ""))
    drop_preference(record);
  // numactl refuses CPUs outside the mask that libnuma found when it started. The mask is narrowed
  // again before numactl acts, so that one which sets only memory leaves the rank its cores.
  if (base_name(command[0]) == "numactl" && !has_relative_cpus(command) &&
      set_affinity(cpus_for_numactl(record, Variables(environment))) == 0)
    cpus_to_restore = &record.cpus;
}

void finish_making_way() {
  if (cpus_to_restore != nullptr)
    set_affinity(*cpus_to_restore);
  cpus_to_restore = nullptr;
}

} // namespace gpubind
