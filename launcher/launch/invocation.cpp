#include "launch/invocation.hpp"

#include "job/read.hpp"
#include "machine/load.hpp"
#include "options/settings.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

bool rebinds(Command command) {
  return command == Command::run || command == Command::resume || command == Command::record ||
         command == Command::plan;
}

// Whether --local-rank says another rank than the one that this process has inherited.
bool names_new_rank(const Arguments& arguments, const Environment& inherited) {
  return std::ranges::any_of(arguments.flags, [&](const Setting& flag) {
    return flag.option == find_option("local-rank") &&
           trim(flag.value) != inherited.text("GPUBIND_LOCAL_RANK") &&
           trim(flag.value) != inherited.text("GPUBIND_PLACED_RANK");
  });
}

// The rank that an earlier plan was made for.
Rank same_rank(const std::optional<Record>& record, const Environment& environment) {
  for (const JobLauncher& launcher : job_launchers())
    if (record && record->launcher == launcher.name)
      return read_rank(launcher, environment.variables());
  return {};
}

} // namespace

Invocation::Invocation(Arguments parsed, Environment from)
    : arguments(std::move(parsed)), inherited(std::move(from)),
      heritage(read_heritage(inherited, rebinds(arguments.command),
                             names_new_rank(arguments, inherited))),
      environment(heritage.given), ancestors(Ancestors::starting_at(getppid())) {
  if (heritage.outer)
    drop_defaults(environment, *heritage.outer);
  settings = collect_settings(arguments, environment, heritage.spent());
  request = make_request(settings);
  if (heritage.standing != Standing::same)
    rank = read_rank(environment, request, heritage.seen, ancestors);
  else if (heritage.undone)
    rank = settle_rank(same_rank(heritage.record, environment), environment, request);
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
