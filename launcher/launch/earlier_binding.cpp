#include "launch/earlier_binding.hpp"

#include "common/kernel.hpp"
#include "job/adapter.hpp"
#include "launch/undo.hpp"
#include "options/settings.hpp"

namespace gpubind {
namespace {

// Returns nothing if there is no record, or if it says that the process was left unbound.
std::optional<Record> read_record(const Environment& environment) {
  const std::string_view text = environment.text(record_variable);
  const auto record = parse_record(text);
  if (!record && !text.empty())
    fail(record_variable, " is damaged or from another version of gpubind; unset it");
  return record && !record->cpus.empty() ? record : std::nullopt;
}

bool is_gpu_list(std::string_view name) {
  return std::ranges::any_of(vendors(), [&](const Vendor& vendor) {
    return std::ranges::count(list_variables(vendor), name) > 0;
  });
}

bool is_rank_variable(std::string_view name) {
  return std::ranges::count(job_launchers(), name, &JobLauncher::rank_variable) > 0;
}

bool has_changed_list(const std::vector<UndoEntry>& entries, const Environment& environment) {
  return std::ranges::any_of(entries, [&](const UndoEntry& entry) {
    return is_gpu_list(entry.name) && !entry.is_untouched(environment);
  });
}

// Returns whether the record was written for a launcher such as mpirun, as opposed to a scheduler's
// own command such as srun. mpirun passes its variables on to its ranks, even if it has the
// scheduler start them.
bool is_of_plain_launcher(const UndoRecord& record) {
  return record.facts.has(Fact::starts_ranks) && !record.facts.has(Fact::schedules);
}

// Takes back the changes that one binding has made to the variables. A variable that somebody has
// set since keeps its new value, except that the two records are always restored. `nesting` is
// `none` for a binding from another node or allocation.
void undo_binding(Environment& environment, const UndoRecord& undo_record, Nesting nesting) {
  const bool from_elsewhere = nesting == Nesting::none;
  // Suppose that gpubind set CUDA_VISIBLE_DEVICES=0 on the login node, and Slurm then gives the job
  // GPU 0. The variable looks untouched, but its value comes from Slurm, and must stay.
  const bool keeps_lists = from_elsewhere && !is_of_plain_launcher(undo_record) &&
                           scheduler_values(environment.variables(), &Scheduler::gpus) != 0;
  const Environment bound = environment;
  environment.unset(undo_variable);
  const std::vector<UndoEntry> entries = parse_undo(undo_record.undo);
  // gpubind may have set a variable such as CUDA_DEVICE_ORDER. If a script has written a visible
  // list since, the numbers in that list count in gpubind's order. So that variable must stay too.
  const bool has_new_list = has_changed_list(entries, bound);
  for (const UndoEntry& entry : entries) {
    const bool orders = std::ranges::count(vendors(), entry.name, &Vendor::pci_order_variable) > 0;
    // A rank variable is restored only for the same process. In a new rank, the variable is that of
    // its own launcher.
    const bool stays = (keeps_lists && is_gpu_list(entry.name)) || (has_new_list && orders) ||
                       (nesting != Nesting::same && is_rank_variable(entry.name));
    if (entry.name == undo_variable || entry.name == record_variable ||
        (entry.is_untouched(bound) && !stays))
      entry.restore(environment);
  }
}

} // namespace

EarlierBinding read_earlier_binding(const Environment& inherited, bool rebinds, bool names_rank) {
  EarlierBinding earlier;
  earlier.environment = inherited;
  earlier.record = read_record(inherited);
  std::optional<UndoRecord> undo_record = read_undo_record(inherited.variables());
  earlier.from_command = undo_record && undo_record->from_command;
  // First undo all bindings from other nodes or allocations. There may be several, because undoing
  // one brings back the GPUBIND_JOB that was set before it.
  for (; rebinds && undo_record && !holds_here(*undo_record, inherited.variables());
       undo_record = read_undo_record(earlier.environment.variables())) {
    // Under Slurm, MPICH's mpirun (Hydra) starts even the ranks of its own node in a new step. Its
    // record then seems to come from elsewhere, but those ranks must still find its lease.
    if (!undo_record->lease.empty() && is_of_plain_launcher(*undo_record) &&
        !earlier.from_elsewhere)
      earlier.launchers_lease = undo_record->lease;
    undo_binding(earlier.environment, *undo_record, Nesting::none);
    earlier.from_elsewhere = true;
  }
  if (earlier.from_elsewhere)
    earlier.record = read_record(earlier.environment);
  const std::optional<Record>& record = earlier.record;
  earlier.seen = cat(record ? record->seen : "", undo_record ? undo_record->seen : "");

  const bool is_new = names_rank || find_rank(earlier.environment.variables(), earlier.seen);
  if (record || undo_record)
    earlier.nesting = !is_new                                     ? Nesting::same
                      : undo_record && undo_record->is_job_parent ? Nesting::under_job_parent
                                                                  : Nesting::under_rank;
  if (rebinds && undo_record && earlier.nesting != Nesting::under_rank) {
    earlier.undone = undo_record;
    earlier.undone_text = earlier.environment.get(undo_variable).value_or("");
    earlier.list_changed = earlier.nesting == Nesting::same && undo_record->lists != 0 &&
                           has_changed_list(parse_undo(undo_record->undo), earlier.environment);
    undo_binding(earlier.environment, *undo_record, earlier.nesting);
  }
  earlier.outer = earlier.undone ? read_record(earlier.environment) : record;
  earlier.outer_undo = read_undo_record(earlier.environment.variables());
  for (const std::optional<UndoRecord>& above : {earlier.outer_undo, earlier.undone})
    if (above && !above->lease.empty())
      earlier.lease = above->lease;
  return earlier;
}

Environment EarlierBinding::with_original_lists(Environment variables) const {
  for (const UndoEntry& entry : parse_undo(undone.value_or(UndoRecord{}).undo))
    if (is_gpu_list(entry.name))
      entry.restore(variables);
  return variables;
}

std::string_view EarlierBinding::applied_options() const {
  if (outer_undo)
    return outer_undo->applied_options;
  // Without the outer rank's GPUBIND_JOB we cannot tell which options it has applied, so assume
  // all.
  return outer && outer->rank >= 0 ? all_options_applied : "";
}

GivenResources EarlierBinding::given_resources() const {
  GivenResources state = read_given_resources();
  const auto is_ours = [policy = get_memory_policy()](const std::optional<Record>& of) {
    return of && policy.mode != MemoryMode::none && of->memory == policy.mode &&
           of->nodes == policy.nodes;
  };
  state.our_policy = is_ours(record) || is_ours(outer) ||
                     (parent_was_moved && record && record->moves_memory &&
                      get_memory_policy().mode == MemoryMode::prefer);
  state.policy_limits = !(undone && is_ours(record));
  if (!undone)
    return state;
  const CpuSet given_cpus = CpuSet::parse(undone->cpus).value_or(CpuSet{});
  const CpuSet bound =
      parent_was_moved ? state.cpus : CpuSet::parse(undone->bound).value_or(CpuSet{});
  if (given_cpus.empty())
    return state;
  // If a rank is no longer on the CPUs that gpubind bound it to, the user has moved it, as with
  // taskset.
  if (state.cpus != bound && nesting == Nesting::same && record && record->rank >= 0)
    state.chosen_cpus = state.cpus;
  if (state.cpus == bound || state.chosen_cpus)
    state.cpus = given_cpus;
  // An ancestor that still has this very binding, such as the script above mpirun, also counts as
  // having the CPUs from before it.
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
    // If the value has changed, the user has set the variable since, and it stays.
    if (mark == default_mark(name, environment))
      environment.unset(name);
  }
}

} // namespace gpubind
