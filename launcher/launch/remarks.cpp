#include "launch/remarks.hpp"

#include "common/kernel.hpp"

namespace gpubind {
namespace {

// Under `srun --cpu-bind=verbose`, Slurm has just printed the task's CPU mask. If gpubind changes
// that mask, print the new one too, or the user would believe that Slurm's still holds.
void tell_new_mask(Remarks& remarks, const Invocation& call, const Decision& decision) {
  const CpuSet& cpus = decision.plan.own().cpus;
  if (decision.job.launcher != "srun" || call.is_dry_run() || cpus == get_affinity() ||
      call.environment.text("SLURM_CPU_BIND_VERBOSE") != "verbose")
    return;
  std::string mask;
  for (const unsigned long word : cpus.words())
    mask.insert(0, to_hex(word, 2 * sizeof word));
  remarks.add(Severity::note, new_mask_code, "this task now has mask 0x",
              mask.substr(mask.find_first_not_of('0')), ", which is CPUs ", cpus);
}

} // namespace

void note_needless_wait(const Invocation& call) {
  if (call.request.wait && !call.request.free_gpus && call.request.gpus.empty() &&
      std::ranges::count(call.arguments.flags, find_option("wait"), &Setting::option) > 0)
    write_message(-1, "note", "--wait has nothing to wait for; add --gpus free");
}

std::string describe_place(const Decision& decision) {
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  if (decision.request.mode == RunMode::observe)
    return cat("left as it is, on CPUs ", own.cpus);
  const auto name = [](const GrantedGpu& granted) {
    return granted.gpu != nullptr ? cat(granted.gpu->index, " (", identify(granted), ")")
                                  : identify(granted);
  };
  return cat(own.rank ? "" : "no rank: ", own.gpus.size() == 1 ? "GPU " : "GPUs ",
             own.gpus.empty() ? "none" : join(own.gpus, ", ", name), "; CPUs ", own.cpus,
             "; memory ",
             plan.memory == MemoryMode::none ? "as it was"
                                             : cat(word_for(plan.memory), " ", own.memory_nodes),
             plan.why_unbound.empty() ? "" : "; it keeps its CPUs, since ", plan.why_unbound);
}

Remarks own_remarks(const Invocation& call, const Decision& decision) {
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  Remarks remarks;
  if (plan.own_row == 0 || decision.request.strict || decision.request.verbose)
    remarks = plan.remarks;
  remarks.add_all(own.remarks);
  // In `safe` and `observe`, and in any mode that the site has chosen, gpubind stays silent, unless
  // the remark is about an option that the user gave. The other remarks become reasons, which only
  // -vv prints.
  if (const Request& request = decision.request;
      (request.mode != RunMode::normal || call.by_site_default) && !request.strict)
    for (Remark remark : std::exchange(remarks, {})) {
      remark.severity = remark.is_about_option ? remark.severity : Severity::reason;
      remarks.add(std::move(remark));
    }
  tell_new_mask(remarks, call, decision);
  remarks.add(Severity::reason, placed_code, describe_place(decision));
  return remarks;
}

void defer_remarks(Remarks& remarks, Decision& decision, const Invocation& call,
                   const Target& target) {
  const Request& request = call.request;
  const Program& program = target.program;
  if (request.dry_run || !target.is_rank)
    return;
  const bool may_use_no_gpu = target.rank.is_bare && call.arguments.command != Command::run &&
                              !request.strict && !request.shows_place;
  // Only for NVIDIA's GPUs does the shim see which one a process opens.
  const Vendor* vendor = decision.job.gpus.vendor;
  const bool may_pick = !request.no_shim && vendor != nullptr && vendor->cuda &&
                        (decision.plan.view == View::all || program.is_script ||
                         program.target_facts.has(Fact::shell));
  const bool sets_list = !(program.facts & Facts{Fact::sets_one_list, Fact::sets_own_list}).empty();
  for (Remark remark : std::exchange(remarks, {})) {
    const bool is_far = remark.code == "far-cpus";
    const bool is_of_cores = is_far || has_field("shared-core,idle-cores", remark.code);
    const bool may_turn_false =
        may_use_no_gpu || (may_pick && is_far) || (sets_list && is_of_cores);
    const bool stops = request.strict && remark.severity == Severity::degraded;
    if (remark.severity == Severity::reason || stops || !may_turn_false)
      remarks.add(std::move(remark));
    else if (!decision.deferred && (is_far || remark.severity == Severity::degraded))
      decision.deferred = std::move(remark);
  }
}

} // namespace gpubind
