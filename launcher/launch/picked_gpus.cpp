#include "launch/picked_gpus.hpp"

#include "job/visible.hpp"
#include "launch/undo.hpp"

namespace gpubind {
namespace {

using Gpus = std::vector<GrantedGpu>;

// Names a GPU by its PCI address and partition. An index would not do, because its meaning depends
// on the visible list that is set.
std::string identity(const GrantedGpu& granted) {
  return granted.gpu != nullptr ? cat(granted.gpu->pci.address, "-", granted.gpu->partition)
                                : replace_all(granted.name, ";", "_");
}

// Returns those GPUs of `among` that `names` lists, in the order of `names`.
Gpus find_named_gpus(std::string_view names, const Gpus& among) {
  Gpus found;
  for (const std::string_view name : split(names, ','))
    if (const auto match = std::ranges::find(among, name, identity); match != among.end())
      found.push_back(*match);
  return found;
}

// Returns the GPUs to use when a process of the job has written a visible list of its own. `listed`
// holds the GPUs of that list, and `confined` those that --gpus has picked.
//
// A list that stays within the picked GPUs is taken as it is. Otherwise we try its numbers as
// positions among the picked GPUs, because DeepSpeed writes `0,1` for any two GPUs. If that fails
// too, we keep the listed GPUs that were picked, or all the picked ones if there is no such GPU.
Gpus restrict_to_picked(const Gpus& listed, const Gpus& confined) {
  const Gpus inside = find_named_gpus(name_gpus(listed), confined);
  if (inside.size() == listed.size())
    return listed;
  Gpus counted;
  for (const GrantedGpu& granted : listed)
    if (const auto place = parse_number<size_t>(granted.name); place && *place < confined.size())
      counted.push_back(confined[*place]);
  if (counted.size() == listed.size())
    return counted;
  return inside.empty() ? confined : find_named_gpus(name_gpus(confined), inside);
}

} // namespace

std::string name_gpus(const Gpus& gpus) {
  return join(gpus, ",", identity);
}

uint64_t gpus_option_fingerprint(const Invocation& call) {
  const auto setting = std::ranges::find(call.settings, find_option("gpus"), &Setting::option);
  return setting == call.settings.end() ? 0 : fingerprint(trim(setting->value));
}

bool is_new_request(const Invocation& call) {
  if (std::ranges::count(call.arguments.flags, find_option("gpus"), &Setting::option) > 0)
    return true;
  const std::optional<UndoRecord>& applied =
      call.earlier.undone ? call.earlier.undone : call.earlier.outer_undo;
  const uint64_t pick = gpus_option_fingerprint(call);
  return applied && applied->gpus_option != 0 && pick != 0 && pick != applied->gpus_option;
}

void keep_picked_gpus(Job& job, Request& request, const Invocation& call, const Machine& machine) {
  const std::optional<UndoRecord>& undo_record = call.earlier.undone;
  if (!undo_record || undo_record->gpus.empty())
    return;
  // Look the picked GPUs up among those that the job had before it was bound. For that, also
  // restore the variables that somebody has set since, which undoing the binding has left alone.
  Environment original = job.environment;
  bool has_new_variables = false;
  for (const UndoEntry& entry : parse_undo(undo_record->undo))
    if (!entry.is_untouched(call.inherited) && entry.name != undo_variable) {
      entry.restore(original);
      has_new_variables = true;
    }
  Remarks unused;
  const GpuAllowance before = has_new_variables
                                  ? read_gpu_allowance(machine, original, request, job.size, unused)
                                  : job.gpus;
  const Gpus confined = find_named_gpus(undo_record->gpus, before.allowed);
  if (confined.empty())
    return;
  const bool same_list =
      name_gpus(before.allowed) == name_gpus(job.gpus.allowed) && before.listed == job.gpus.listed;
  job.gpus.allowed = same_list ? confined : restrict_to_picked(job.gpus.allowed, confined);
  job.gpus.unenforced = true;
  job.remarks.add(Severity::reason, Code{"confined"}, "--gpus has confined the job to GPUs ",
                  join(job.gpus.allowed, ",", identify));
  if (const uint64_t pick = gpus_option_fingerprint(call);
      request.free_gpus || (pick != 0 && pick != undo_record->gpus_option))
    return;
  request.gpus.clear();
  for (size_t place = 0; place < job.gpus.allowed.size(); ++place)
    request.gpus.push_back(cat(place));
}

} // namespace gpubind
