// `gpubind -- command`, and the same decisions on behalf of the shim.

#include "commands/commands.hpp"
#include "effects/apply/exec.hpp"
#include "effects/apply/handoff.hpp"
#include "effects/apply/preload.hpp"
#include "effects/lease/job_lease.hpp"
#include "sources/job/program.hpp"
#include "sources/job/read.hpp"
#include "sources/request/settings.hpp"
#include "system/files.hpp"

namespace gpubind {
namespace {

Job read_own_job(const Invocation& call, const Machine& machine, const std::string& program,
                 pid_t process) {
  Job job = read_job(machine, call.environment, call.request, call.rank, call.outer);
  job.program.counts_devices =
      job.program.counts_devices || runs_python(call.arguments.operands, program);
  if (call.request.free_gpus)
    lease_gpus(job, call.request, machine,
               {.process = process, .job = call.rank.job, .pretends = call.request.dry_run});
  return job;
}

// Every rank makes the same remarks on the node, so only the first says them.
Remarks own_remarks(const Plan& plan, const Request& request) {
  const Placement& own = plan.own();
  Remarks remarks;
  for (const Remark& remark : plan.remarks)
    if (plan.own_row == 0 || request.strict || request.verbose)
      remarks.add(remark);
  remarks.add_all(own.remarks);
  remarks.add(Severity::reason, Code{"placed"}, "GPUs ",
              own.gpus.empty() ? "none" : join(own.gpus, ",", identify), ", CPUs ", own.cpus,
              ", memory ", word_for(plan.memory), " ", own.memory_nodes);
  return remarks;
}

void print_as_is(const Invocation& call, std::string_view what) {
  if (call.request.json)
    print_own_placement(call, {});
  else
    print(cat(what, "\n"));
}

// The command starts the ranks, and the shim binds each.
int pass_to_launcher(const Invocation& call, const std::string& path,
                     const std::vector<std::string>& command) {
  Environment environment = call.environment;
  export_flags(environment, call.settings);
  Remarks remarks;
  const std::string what = cat(base_name(path), " starts the ranks, which the shim binds");
  remarks.add(Severity::reason, Code{"job-launcher"}, what);
  if (call.request.no_shim)
    remarks.add(Severity::degraded, Code{"nothing-binds"},
                "with --no-shim nothing binds the ranks that ", base_name(path),
                " starts; put gpubind after it, as in `mpirun gpubind -- ./a.out`");
  else
    preload_shim(environment, Severity::degraded, remarks);
  // The ranks could only warn of a bad file, and by then the job would be running.
  if (!call.request.topology.empty())
    load_machine(call, {.ask_drivers = false});
  call.report(remarks);
  if (!call.request.dry_run)
    become(path, forward_variables(command, path, environment), environment);
  print_as_is(call, what);
  return 0;
}

int pass_through_bound(const Invocation& call, const Record& record, const std::string& path,
                       const std::vector<std::string>& command) {
  Remarks remarks;
  const std::string what = cat("rank ", record.rank, " is bound already, to CPUs ", record.cpus);
  remarks.add(Severity::reason, Code{"bound-already"}, what);
  Environment asked = call.inherited;
  export_flags(asked, call.settings);
  for (const Setting& flag : call.arguments.flags)
    if (const std::string name = flag.option->variable();
        asked.text(name) != call.inherited.text(name) &&
        !has_field("--verbose,--strict,--no-shim", flag.origin))
      remarks.add(Severity::degraded, Code{"option-too-late"}, flag.origin, " comes too late, as ",
                  what, "; give it to the first gpubind, or export ", name);
  call.report(remarks);
  if (!call.request.dry_run)
    become(path, command, call.inherited);
  print_as_is(call, what);
  return 0;
}

} // namespace

int run_command(Invocation& call) {
  const Request& request = call.request;
  const std::vector<std::string> command(call.arguments.operands.begin(),
                                         call.arguments.operands.end());
  if (command.empty() && !request.dry_run)
    fail("no command to run; write `gpubind [options] -- command`, or see `gpubind --help`");
  const std::string path = command.empty() ? "" : find_program(command[0], call.environment);
  if (is_job_launcher(call.arguments.operands))
    return pass_to_launcher(call, path, command);
  if (call.outer && call.is_bound())
    return pass_through_bound(call, *call.outer, path, command);

  const Machine machine = load_machine(call, {.nic_ports = request.nic || request.dry_run});
  const Job job = read_own_job(call, machine, path, getpid());
  const Plan plan = place(machine, job, request);
  Remarks remarks = own_remarks(plan, request);
  if (request.dry_run) {
    call.report(remarks);
    print_own_placement(call, plan);
    return 0;
  }
  Environment environment = bound_environment(machine, job, request, call.settings, plan);
  if (!request.no_shim)
    preload_shim(environment, Severity::note, remarks);
  bind_this_process(plan, request, remarks);
  call.report(remarks);
  become(path, command, environment);
}

int record_command(Invocation& call) {
  // A process that is no rank asks while it runs, and is to learn only which CPUs are next to
  // which GPU. Options that pick a share are meant for ranks.
  if (!call.rank) {
    std::erase_if(call.settings, [](const Setting& s) { return s.option->reach == Reach::spent; });
    call.request = make_request(call.settings);
  }
  try {
    const Machine machine = load_machine(call, {.nic_ports = call.request.nic});
    const Job job = read_own_job(call, machine, "", getppid());
    const Plan plan = place(machine, job, call.request);
    if (call.rank)
      call.report(own_remarks(plan, call.request));
    const Environment bound = bound_environment(machine, job, call.request, call.settings, plan);
    std::string changes;
    for (std::string_view entry : call.inherited.entries())
      if (const std::string_view name = take_field(entry, '='); !name.empty() && !bound.get(name))
        changes += cat(name, '\0');
    for (const char* entry : bound.entries())
      if (std::ranges::count(call.inherited.entries(), entry) == 0)
        changes += cat(entry, '\0');
    print(changes + '\0');
  } catch (const Error&) {
    if (call.request.strict)
      print(stop_answer);
    throw;
  }
  return 0;
}

} // namespace gpubind
