#include "commands/invocation.hpp"

#include "effects/apply/handoff.hpp"
#include "sources/job/read.hpp"
#include "sources/machine/load.hpp"
#include "sources/request/settings.hpp"

namespace gpubind {

Invocation::Invocation(Arguments parsed, Environment from)
    : arguments(std::move(parsed)), inherited(std::move(from)), outer(read_outer_record(inherited)),
      environment(inherited) {
  if (outer)
    drop_defaults(environment, *outer);
  settings = collect_settings(arguments, environment, outer && outer->rank >= 0);
  request = make_request(settings);
  rank = read_rank(environment, request, outer);
}

std::string Invocation::root() const {
  return std::string(environment.text("GPUBIND_SYSROOT"));
}

void Invocation::report(const Remarks& remarks) const {
  const int number = rank ? rank.local : -1;
  for (const Remark& remark : remarks)
    if (request.strict && remark.severity == Severity::degraded)
      fail(remark.text, " (an error under --strict)");
  for (const Remark& remark : remarks)
    if (remark.severity != Severity::reason)
      write_message(number, remark.severity == Severity::note ? "note" : "warning", remark.text);
    else if (request.verbose)
      write_message(number, "", remark.text);
}

Machine load_machine(const Invocation& call, const MachineNeeds& needs) {
  const std::string& cache = call.request.cache;
  const bool cached = needs.cache && parse_switch(cache) != false;
  return load_machine(MachineSource{call.request.topology, cached ? cache : "", call.root(),
                                    needs.ask_drivers, needs.nic_ports});
}

Remarks all_remarks(const Plan& plan) {
  Remarks remarks = plan.remarks;
  for (const Placement& rank : plan.ranks)
    for (Remark remark : rank.remarks) {
      if (rank.rank) {
        remark.rank = static_cast<int>(*rank.rank);
        remark.text = cat("rank ", *rank.rank, ": ", remark.text);
      }
      remarks.add(std::move(remark));
    }
  return remarks;
}

} // namespace gpubind
