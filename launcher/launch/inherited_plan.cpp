#include "launch/inherited_plan.hpp"

#include "common/kernel.hpp"
#include "job/family.hpp"
#include "launch/program_environment.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

// A job launcher, or a program that serves the whole job, needs a new plan even if a GPU program or
// a worker has started it.
constexpr Facts whole_job_facts{Fact::starts_ranks, Fact::serves_job};

bool has_stale_lists(const Invocation& call) {
  const uint64_t lists = call.earlier.undone.value_or(UndoRecord{}).lists;
  return lists != 0 && lists != gpu_lists_fingerprint(call.inherited.variables());
}

// Returns whether an ancestor that shares this process's binding is a program that uses a GPU, as
// opposed to a wrapper script.
bool runs_beneath_gpu_program(const Invocation& call) {
  const std::optional<Record>& record = call.earlier.record;
  if (!record || record->worker)
    return record.has_value();
  // A loaded GPU driver is the usual sign. But a Python rank often sets its own visible list, and
  // starts helpers, before it loads CUDA. In `safe`, a program behind a wrapper goes back to the
  // CPUs that its launcher gave it. If the ranks have exchanged CPUs, another rank is on those by
  // now, and the helpers must not go there. So in that case any Python ancestor counts as a GPU
  // program.
  const bool may_have_exchanged =
      record->mode == RunMode::safe && record->is_one_of_several() && record->moves.empty();
  return std::ranges::any_of(
      ancestors_in_binding(call.ancestors, call.earlier.undone_text), [&](const Process& ancestor) {
        return (may_have_exchanged && is_python(read_link(process_path(ancestor.pid, "exe")))) ||
               has_loaded_gpu_driver(ancestor);
      });
}

// Returns whether `mask` is the union of some entries of `table` (see `Record::moves`). If it is,
// the shim may have set it.
bool is_from_table(const CpuSet& mask, std::string_view table) {
  CpuSet covered;
  for (std::string_view entry : split(table, '/')) {
    take_field(entry, '=');
    if (const auto cpus = CpuSet::parse(take_field(entry, '=')); cpus && cpus->within(mask))
      covered |= *cpus;
  }
  return covered == mask;
}

} // namespace

bool has_moved_parent(const Invocation& call) {
  const std::optional<Record>& record = call.earlier.record;
  const CpuSet cpus = get_affinity();
  return record && is_on_other_cpus(*record) && is_from_table(cpus, record->moves) &&
         cpus == get_affinity(read_process(call.process).parent) && runs_beneath_gpu_program(call);
}

bool is_started_by_gpu_program(const Invocation& call) {
  return call.earlier.parent_was_moved ||
         (call.earlier.list_changed && runs_beneath_gpu_program(call));
}

bool needs_new_plan(const Invocation& call, const Target& target) {
  const EarlierBinding& earlier = call.earlier;
  if (earlier.from_elsewhere || !earlier.undone)
    return earlier.from_elsewhere;
  const Facts new_facts = target.program.facts & earlier.undone->replan_on;
  if (is_started_by_gpu_program(call))
    return !(new_facts & whole_job_facts).empty();
  return !new_facts.empty() || earlier.has_wrappers_list();
}

bool has_stale_records(const Invocation& call) {
  const std::optional<Record>& record = call.earlier.record;
  return record && (has_stale_lists(call) || is_on_other_cpus(*record));
}

Environment inherited_plan(const Invocation& call, bool is_worker) {
  Environment environment = call.inherited;
  const std::string seen = seen_ranks(environment);
  Record record = call.earlier.record.value_or(Record{});
  std::optional<UndoRecord> undo = read_undo_record(call.inherited.variables());
  record.seen = seen;
  if (is_worker) {
    // The worker's parent has chosen its GPU. So the shim must leave its device numbers alone, and
    // a remark about the parent's plan does not apply.
    record.worker = true;
    record.visible_count = record.hip_count = 0;
    record.remark = {};
  }
  const std::string cpus = cat(get_affinity());
  if (call.earlier.parent_was_moved && undo) {
    // The shim has chosen the parent's CPUs and memory policy. Write them into the records, so that
    // they are not taken for the user's choice later.
    const MemoryPolicy policy = get_memory_policy();
    if (record.moves_memory && policy.mode == MemoryMode::prefer)
      std::tie(record.memory, record.nodes) = std::tie(policy.mode, policy.nodes);
    record.cpus = get_affinity();
    undo->bound = cpus;
  } else if (is_on_other_cpus(record)) {
    // The user has chosen these CPUs, so neither this process nor its workers are to be moved.
    record.moves = {};
  }
  set_record(environment, record);
  if (undo) {
    undo->lists = undo->lists != 0 ? gpu_lists_fingerprint(environment.variables()) : 0;
    undo->replan_on = is_worker ? undo->replan_on & whole_job_facts : undo->replan_on;
    set_undo_record(environment, *undo);
  }
  return environment;
}

} // namespace gpubind
