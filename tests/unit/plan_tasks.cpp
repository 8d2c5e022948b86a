// Runs the planner for each task of made-up jobs, on a node that is larger than this machine.
// test_planned_jobs.py writes the jobs and judges the plans.
//
//   plan_tasks TOPOLOGY <JOBS
//
// Each line of JOBS is one job in JSON. The answer has a line for each, with a row for each task.
// Every task plans by itself, and knows only what its job launcher would tell it.

#include "common/programs.hpp"
#include "job/adapter.hpp"
#include "job/slurm.hpp"
#include "job/visible.hpp"
#include "os/files.hpp"
#include "planner/plan.hpp"
#include "tools/discovery/hwloc.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

using namespace gpubind;
using nlohmann::json;

namespace {

CpuSet cpus_in(const json& list) {
  CpuSet cpus;
  for (const int cpu : list)
    cpus.add(cpu);
  return cpus;
}

Job job_of_task(const json& asked, size_t task, const Machine& machine, const Policy& policy) {
  Job job;
  for (const auto& [name, value] : asked["variables"].items())
    job.environment.set(name, value.get<std::string>());
  job.launcher = asked["launcher"].get_ref<const std::string&>();
  if (job.launcher != "none") {
    job.rank = static_cast<LocalRank>(task);
    job.size = static_cast<int>(asked["masks"].size());
  }
  const CpuSet given = cpus_in(asked["cpus"]);
  job.cpus = cpus_in(asked["masks"][task]);
  job.scheduled = asked["scheduled"];
  job.cpus_granted = job.scheduled && job.cpus != machine.cpus();
  job.program.counts_devices = asked["python"];
  job.program.threads = requested_threads(job.environment.variables());
  job.gpus = read_gpu_allowance(machine, job.environment, policy, job.size, job.remarks);
  if (job.launcher == "srun")
    read_slurm_step(job, machine);
  else if (job.launcher == "openmpi" && job.cpus != given)
    note_default_binding(job, given, open_mpi_masks(job, machine, given, given));
  return job;
}

json row_of(const Plan& plan) {
  const Placement& own = plan.own();
  json row{{"cpus", std::vector(own.cpus.begin(), own.cpus.end())},
           {"gpus", join(own.gpus, ",", identify)},
           {"variables", json::object()}};
  for (const Assignment& variable : own.variables)
    row["variables"][variable.name] = variable.value;
  return row;
}

} // namespace

int main(int /*count*/, char** words) try {
  const Machine machine = import_xml(read_text_file(words[1], 16 * mebibyte, "topology")).value();
  for (std::string line; std::getline(std::cin, line);) {
    const json asked = json::parse(line);
    Policy policy;
    policy.mode = parse_mode<RunMode>(asked["mode"].get<std::string>()).value_or(RunMode::normal);
    policy.leaves_omp_threads = policy.mode == RunMode::safe;
    json rows;
    for (size_t task = 0; task < asked["masks"].size(); ++task)
      rows.push_back(row_of(place(machine, job_of_task(asked, task, machine, policy), policy)));
    std::cout << rows << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
