#include "launch/descendants.hpp"

#include "common/kernel.hpp"
#include "job/family.hpp"
#include "launch/handoff.hpp"

namespace gpubind {
namespace {

// The facts that make a process more than a helper, whoever has started it.
constexpr Facts leading{Fact::starts_ranks, Fact::serves_job};

bool has_stale_lists(const Invocation& call) {
  const uint64_t lists = call.earlier.undone.value_or(UndoRecord{}).lists;
  return lists != 0 && lists != gpu_lists_fingerprint(call.inherited.variables());
}

} // namespace

bool is_helper_on_other_gpus(const Invocation& call) {
  return call.earlier.list_changed &&
         has_ancestor_on_gpu(call.ancestors, undo_variable, call.earlier.undone_text);
}

bool needs_new_plan(const Invocation& call, const Target& target) {
  const Earlier& earlier = call.earlier;
  if (earlier.moved || !earlier.undone)
    return earlier.moved;
  const Facts news = target.program.facts & earlier.undone->awaited;
  if (is_helper_on_other_gpus(call))
    return !(news & leading).empty();
  return !news.empty() || earlier.has_wrappers_list();
}

bool has_stale_records(const Invocation& call) {
  const std::optional<Record>& record = call.earlier.record;
  return record &&
         (has_stale_lists(call) || has_chosen_cpus(*record, read_process(call.process).parent));
}

Environment inherited_plan(const Invocation& call, bool is_worker) {
  Environment environment = call.inherited;
  if (std::optional<UndoRecord> undo = read_undo_record(call.inherited.variables())) {
    undo->lists = undo->lists != 0 ? gpu_lists_fingerprint(environment.variables()) : 0;
    undo->awaited = is_worker ? undo->awaited & leading : undo->awaited;
    set_undo_record(environment, *undo);
  }
  const std::string seen = seen_ranks(environment);
  Record record = call.earlier.record.value_or(Record{});
  record.seen = seen;
  record.binds = false;
  if (is_worker) {
    record.worker = true;
    record.visible_count = record.hip_count = 0;
    record.remark = {};
  }
  if (has_chosen_cpus(record, read_process(call.process).parent))
    record.moves = {};
  set_record(environment, record);
  return environment;
}

} // namespace gpubind
