#include "tools/plan/planned_job.hpp"

namespace gpubind {
namespace {

// The ranks that `plan` is to show. For `gpubind plan -- mpirun -n 4 ./a.out` the target is ./a.out
// as a rank, and not mpirun.
struct PlannedRanks {
  Target target;
  int ranks = 0; // 0 where neither --ranks nor the command gives a number
  Remarks remarks = {};
};

PlannedRanks read_planned_ranks(const Invocation& call) {
  const Request& request = call.request;
  const LauncherLine line =
      read_launcher_line(call.arguments.operands, call.environment, request.programs);
  // The program need not be installed where the plan is made.
  const std::string path =
      line.program.empty() ? "" : search_program(line.program[0], call.environment);
  PlannedRanks planned{classify_command(call, line.program, path), request.ranks, line.remarks};
  if (Facts& facts = planned.target.program.facts; line.counts_devices)
    facts = facts | Facts{Fact::counts_devices};
  if (planned.ranks == 0 && request.local_size == 0) {
    planned.ranks = line.ranks.value_or(0);
    if (planned.ranks > max_ranks)
      fail("the command has more than the limit of ", max_ranks,
           " ranks on a node; give --ranks for the number on each");
    if (!line.ranks)
      planned.remarks.add(Severity::note, Code{"ranks-assumed"},
                          "the command does not tell how many ranks a node gets, so one for each "
                          "GPU is shown; give --ranks");
  }
  planned.target.role = Role::rank;
  planned.target.rank = planned.ranks == 0 ? call.rank : Rank{};
  return planned;
}

Decision read_job_for_plan(const PlannedRanks& planned, const Invocation& call,
                           const Machine& machine) {
  const Request& request = call.request;
  const auto& [target, ranks, remarks] = planned;
  if (target.rank && request.topology.empty())
    return read_job_of(target, call, machine);
  Decision decision = read_job_of(target, call, machine,
                                  ranks > 0                ? ranks
                                  : request.local_size > 0 ? request.local_size
                                                           : call.rank.size);
  decision.job.remarks.add_all(remarks);
  return decision;
}

} // namespace

Decision read_planned_job(const Invocation& call, const Machine& machine) {
  return read_job_for_plan(read_planned_ranks(call), call, machine);
}

Decision decide_plan(const Invocation& call) {
  const MachineNeeds needs{
      .ask_drivers = call.request.topology.empty(), .nic_ports = true, .links = !call.request.json};
  auto machine = std::make_unique<Machine>(load_machine(call.machine_source(needs)));
  const PlannedRanks planned = read_planned_ranks(call);
  Decision decision = read_job_for_plan(planned, call, *machine);
  decision.machine = std::move(machine);
  lease_and_plan(decision, planned.target, call, needs);
  return decision;
}

} // namespace gpubind
