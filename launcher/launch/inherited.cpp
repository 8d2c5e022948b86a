#include "launch/inherited.hpp"

#include "common/kernel.hpp"
#include "job/adapter.hpp"
#include "launch/undo.hpp"
#include "options/settings.hpp"

namespace gpubind {
namespace {

std::optional<Record> read_record(const Environment& environment) {
  const std::string_view text = environment.text(record_variable);
  const auto record = parse_record(text);
  if (!record && !text.empty())
    fail(record_variable, " is damaged or from another version of gpubind; unset it");
  return record && !record->cpus.empty() ? record : std::nullopt;
}

std::optional<UndoRecord> read_grant(const Environment& environment) {
  return parse_undo_record(environment.get(undo_variable).value_or(""));
}

bool is_gpu_list(std::string_view name) {
  return std::ranges::any_of(vendors(), [&](const Vendor& vendor) {
    return std::ranges::count(list_variables(vendor), name) > 0;
  });
}

// A scheduler's list is a grant, even where it happens to read as ours did.
bool scheduler_lists_gpus(const Environment& environment) {
  return std::ranges::any_of(
      std::array{"SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID"},
      [&](const char* name) { return environment.has(name); });
}

bool is_rank_variable(std::string_view name) {
  return std::ranges::count(job_launchers(), name, &JobLauncher::rank_variable) > 0;
}

// `standing` is `first` for a grant from another node or allocation.
void undo(Environment& environment, const UndoRecord& grant, Standing standing) {
  const bool moved = standing == Standing::first;
  const bool keeps_lists = moved && scheduler_lists_gpus(environment);
  const Environment bound = environment;
  environment.unset(undo_variable);
  const std::vector<UndoEntry> entries = parse_undo(grant.undo);
  // A list that somebody has written since counts in the order that we set.
  const bool relisted = std::ranges::any_of(entries, [&](const UndoEntry& entry) {
    return is_gpu_list(entry.name) && !entry.is_untouched(bound);
  });
  for (const UndoEntry& entry : entries) {
    const bool orders = std::ranges::count(vendors(), entry.name, &Vendor::pci_order_variable) > 0;
    const bool stays = (keeps_lists && is_gpu_list(entry.name)) || (relisted && orders) ||
                       (standing != Standing::same && is_rank_variable(entry.name));
    if (entry.name == undo_variable || entry.name == record_variable ||
        (entry.is_untouched(bound) && !stays))
      entry.restore(environment);
  }
}

} // namespace

Heritage read_heritage(const Environment& inherited, bool rebinds, bool names_rank) {
  Heritage heritage;
  heritage.given = inherited;
  heritage.record = read_record(inherited);
  std::optional<UndoRecord> grant = read_grant(inherited);
  heritage.commanded = grant && grant->commanded;
  for (; rebinds && grant && !holds_here(*grant, inherited.variables());
       grant = read_grant(heritage.given)) {
    undo(heritage.given, *grant, Standing::first);
    heritage.moved = true;
  }
  if (heritage.moved)
    heritage.record = read_record(heritage.given);
  const std::optional<Record>& record = heritage.record;
  heritage.seen = cat(record ? record->seen : "", grant ? grant->seen : "");

  const bool is_new = names_rank || find_rank(heritage.given.variables(), heritage.seen);
  if (record || grant)
    heritage.standing = !is_new                ? Standing::same
                        : grant && grant->head ? Standing::of_head
                                               : Standing::inner;
  if (rebinds && grant && heritage.standing != Standing::inner) {
    heritage.undone = grant;
    heritage.undone_text = heritage.given.get(undo_variable).value_or("");
    undo(heritage.given, *grant, heritage.standing);
  }
  heritage.outer = heritage.undone ? read_record(heritage.given) : record;
  heritage.outer_grant = read_grant(heritage.given);
  return heritage;
}

std::string_view Heritage::spent() const {
  if (outer_grant)
    return outer_grant->spent;
  return outer && outer->rank >= 0 ? all_spent : "";
}

Given Heritage::given_state() const {
  Given state = read_given_state();
  const auto is_ours = [policy = get_memory_policy()](const std::optional<Record>& of) {
    return of && policy.mode != MemoryMode::none && of->memory == policy.mode &&
           of->nodes == policy.nodes;
  };
  state.our_policy = is_ours(record) || is_ours(outer);
  state.policy_limits = !(undone && is_ours(record));
  if (!undone)
    return state;
  const CpuSet given_cpus = CpuSet::parse(undone->cpus).value_or(CpuSet{});
  const CpuSet bound = CpuSet::parse(undone->bound).value_or(CpuSet{});
  if (given_cpus.empty())
    return state;
  if (state.cpus != bound && standing == Standing::same && record && record->rank >= 0)
    state.chosen_cpus = state.cpus;
  if (state.cpus == bound || state.chosen_cpus)
    state.cpus = given_cpus;
  state.cpus_of = [given_cpus, bound, text = undone_text](const Ancestor& ancestor) {
    const CpuSet cpus = get_affinity(ancestor.process.pid);
    const bool beneath =
        ancestor.environment && ancestor.environment->text(undo_variable) == trim(text);
    return beneath && cpus == bound ? given_cpus : cpus;
  };
  return state;
}

std::string default_mark(std::string_view name, const Environment& environment) {
  return cat(name, ":", fingerprint(environment.text(name)));
}

void drop_defaults(Environment& environment, const Record& outer) {
  for (const std::string_view mark : split(outer.defaults, ',')) {
    const std::string_view name = mark.substr(0, mark.find(':'));
    if (mark == default_mark(name, environment)) // otherwise the user has set it since
      environment.unset(name);
  }
}

} // namespace gpubind
