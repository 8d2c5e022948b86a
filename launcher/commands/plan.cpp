// `gpubind plan`.

#include "commands/commands.hpp"
#include "effects/lease/lease.hpp"
#include "effects/report/emit.hpp"
#include "effects/report/json.hpp"
#include "effects/report/picture.hpp"
#include "effects/report/svg.hpp"
#include "sources/job/program.hpp"
#include "sources/job/read.hpp"
#include "sources/job/slurm.hpp"
#include "system/process.hpp"

namespace gpubind {
namespace {

// Inside a real job, the plan is that job's unless the user asks about another.
Job job_to_show(const Invocation& call, const Machine& machine) {
  const Request& request = call.request;
  const int ranks = request.ranks > 0 ? request.ranks : request.local_size;
  const bool real = call.rank && request.ranks == 0 && request.topology.empty();
  Job job =
      real ? read_job(machine, call.environment, request, call.rank, call.outer)
           : imagine_job(machine, call.environment, request, ranks > 0 ? ranks : call.rank.size);
  if (!real && call.rank && request.ranks == 0) {
    job.rank = LocalRank{call.rank.local};
    if (call.rank.launcher->kind == LauncherKind::slurm)
      read_slurm_step(job, machine);
  }
  if (const auto& command = call.arguments.operands; !command.empty()) {
    // The program need not be installed where the plan is made.
    const std::string path = search_program(command[0], call.environment).path;
    job.program.counts_devices = job.program.counts_devices || runs_python(command, path);
  }
  if (request.free_gpus) {
    job.gpus.allowed = idle_gpus(machine, job.gpus.allowed, job.remarks);
    if (job.gpus.allowed.empty())
      fail("--gpus free: no GPU here is idle; try again later");
  }
  return job;
}

std::string emit(EmitFormat format, const Invocation& call, const Machine& machine,
                 const Plan& plan) {
  if (format == EmitFormat::slurm)
    return emit_srun_flags(plan);
  if (format == EmitFormat::sh)
    return emit_script(plan);
  const CpuSet all = machine.cpus();
  return emit_rankfile(machine, plan, call.request.topology.empty() ? within_cpuset(all) : all,
                       host_name());
}

} // namespace

void print_own_placement(const Invocation& call, Plan plan) {
  if (!plan.ranks.empty())
    plan.ranks = {plan.own()};
  if (call.request.json)
    print(plan_json(plan, all_remarks(plan)));
  else
    print(draw_ranks(plan, Style::for_stdout(call.environment)) + "\n" +
          draw_variables(plan.ranks[0]));
}

int plan_command(Invocation& call) {
  const Request& request = call.request;
  if (request.json && request.emit)
    fail("--json and --emit both print to stdout; choose one");
  const Machine machine =
      load_machine(call, {.ask_drivers = request.topology.empty(), .nic_ports = true});
  const Job job = job_to_show(call, machine);
  const Plan plan = place(machine, job, request);
  const Remarks remarks = all_remarks(plan);
  call.report(remarks);
  if (!request.svg.empty())
    write_text_file(request.svg, draw_svg(machine, job, plan));
  if (request.json) {
    print(plan_json(plan, remarks));
  } else if (request.emit) {
    print(emit(*request.emit, call, machine, plan));
  } else if (request.svg.empty()) {
    const Style style = Style::for_stdout(call.environment);
    print(draw_node(machine, job, plan, style) + "\n" + draw_ranks(plan, style));
  }
  return 0;
}

} // namespace gpubind
