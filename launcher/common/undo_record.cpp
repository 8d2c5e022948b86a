#include "common/undo_record.hpp"

#include "common/fields.hpp"
#include "common/kernel.hpp"
#include "common/rank.hpp"

#include <sys/utsname.h>

namespace gpubind {
namespace {

template <class R, class Visit>
void for_each_undo_field(R& record, Visit visit) {
  visit("host", record.host);
  visit("boot", record.boot);
  visit("allocation", record.allocation);
  visit("start", record.start);
  visit("job_parent", record.is_job_parent);
  visit("from_command", record.from_command);
  visit("lease", record.lease);
  visit("facts", record.facts.bits);
  visit("replan_on", record.replan_on.bits);
  visit("lists", record.lists);
  visit("programs", record.programs);
  visit("seen", record.seen);
  visit("cpus", record.cpus);
  visit("bound", record.bound);
  visit("gpus", record.gpus);
  visit("picked", record.gpus_option);
  visit("spent", record.applied_options);
  visit(last_key, record.undo);
}

uint64_t host_fingerprint() {
  utsname system{};
  uname(&system);
  return fingerprint(system.nodename);
}

} // namespace

void write_undo_record(Writer& out, const UndoRecord& record) {
  write_fields(out, [&](auto visit) { for_each_undo_field(record, visit); });
}

std::optional<UndoRecord> read_undo_record(Variables variables) {
  UndoRecord record;
  const bool valid = parse_fields(variables.get(undo_variable).value_or(""),
                                  [&](auto visit) { for_each_undo_field(record, visit); });
  return valid ? std::optional(record) : std::nullopt;
}

void mark_place(UndoRecord& record, Variables variables) {
  record.host = host_fingerprint();
  record.boot = boot_fingerprint();
  record.allocation = scheduler_values(variables, &Scheduler::ids);
  record.start = scheduler_values(variables, &Scheduler::start_marks);
}

bool holds_here(const UndoRecord& record, Variables variables) {
  // A container may have a host name of its own, but it runs on the same kernel.
  if (record.host != host_fingerprint())
    if (const uint64_t boot = boot_fingerprint(); boot != 0 && boot != record.boot)
      return false;
  // Some programs unset the scheduler's job id, or make one up, to change how their libraries
  // behave. So another id means another allocation only if the scheduler's start marks have changed
  // too.
  const uint64_t allocation = scheduler_values(variables, &Scheduler::ids);
  return allocation == 0 || allocation == record.allocation ||
         scheduler_values(variables, &Scheduler::start_marks) == record.start;
}

} // namespace gpubind
