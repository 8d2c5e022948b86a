#include "tools/discovery/kinds.hpp"

#include "os/files.hpp"

namespace gpubind {
namespace {

// Only root can ask a Xeon which of its cores have priority. As these models are delivered, it is
// the first two of every `stride` cores. The vLLM project measured these figures, or took them from
// Intel.
struct PriorityModel {
  std::string_view name;
  int stride;
  int highest_performance; // what ACPI reports for CPU 0 while the feature is on
};
constexpr std::array<PriorityModel, 3> priority_models{
    {{"6774P", 16, 46}, {"6776P", 16, 46}, {"6962P", 18, 44}}};

void mark(Machine& machine, const CpuSet& slow) {
  if (!slow.empty() && !machine.cpus().within(slow))
    for (Core& core : machine.cores)
      core.slow = slow.has(core.cpus[0]);
}

// Sorts the kinds by `measure`, and returns the CPUs below the widest gap of more than 10%. Smaller
// gaps do not count, because cores of one design differ by a few percent in how far they boost. AMD
// ranks its cores in that way, and its small steps add up to a third.
CpuSet slower_by(std::vector<CoreKind> kinds, int CoreKind::*measure) {
  std::ranges::sort(kinds, {}, measure);
  CpuSet below;
  CpuSet slow;
  int64_t widest = 0;
  for (size_t i = 1; i < kinds.size(); ++i) {
    const int64_t lower = kinds[i - 1].*measure;
    const int64_t higher = kinds[i].*measure;
    below |= kinds[i - 1].cpus;
    if (10 * lower < 9 * higher && higher - lower >= widest) {
      widest = higher - lower;
      slow = below;
    }
  }
  return slow;
}

} // namespace

void mark_slow_cores(Machine& machine, const std::vector<CoreKind>& kinds) {
  if (kinds.size() < 2)
    return;
  CpuSet atoms;
  for (const CoreKind& kind : kinds)
    if (kind.type == "IntelAtom")
      atoms |= kind.cpus;
  if (!atoms.empty())
    return mark(machine, atoms);
  bool measured = false;
  for (const auto measure : {&CoreKind::capacity, &CoreKind::megahertz})
    if (std::ranges::count(kinds, 0, measure) == 0) {
      measured = true;
      if (const CpuSet slow = slower_by(kinds, measure); !slow.empty())
        return mark(machine, slow);
    }
  // With no measure, only hwloc's ranking is left. If that has more than three ranks, it does not
  // tell where the fast cores end and the slow ones begin.
  if (!measured && kinds.size() <= 3)
    mark(machine, slower_by(kinds, &CoreKind::efficiency));
}

void mark_priority_cores(Machine& machine, std::string_view model) {
  for (const PriorityModel& known : priority_models)
    if (contains(to_lower(model), "xeon") && contains(model, known.name))
      for (Core& core : machine.cores)
        core.slow = core.cpus[0] % known.stride >= 2;
}

void read_core_kinds(Machine& machine, const std::string& root) {
  // On a hybrid Intel processor, the kernel lists the efficiency cores under `cpu_atom`.
  mark(machine,
       CpuSet::parse(read_attribute(root + "/sys/devices/cpu_atom/cpus")).value_or(CpuSet{}));
  const auto highest =
      parse_number(read_attribute(root + "/sys/devices/system/cpu/cpu0/acpi_cppc/highest_perf"));
  if (std::ranges::count(priority_models, highest, &PriorityModel::highest_performance) == 0)
    return;
  const std::string information = read_attribute(root + "/proc/cpuinfo", 16 * mebibyte);
  const std::string_view model = value_after(information, "model name");
  for (const PriorityModel& known : priority_models)
    if (known.highest_performance == highest && contains(model, known.name))
      mark_priority_cores(machine, model);
}

} // namespace gpubind
