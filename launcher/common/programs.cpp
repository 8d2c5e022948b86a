#include "common/programs.hpp"

#include "common/modes.hpp"

namespace gpubind {
namespace {

using enum Fact;

constexpr std::array<KnownProgram, 19> table{{
    {"torchrun,deepspeed,torch.distributed.run,torch.distributed.launch,deepspeed.launcher.*,"
     "accelerate-launch,accelerate.commands.launch,horovodrun,paddle.distributed.launch,fleetrun",
     {starts_ranks, counts_devices}},
    {"accelerate", {starts_ranks, counts_devices}, "launch"},
    {"mpirun,mpiexec,mpirun.*,mpiexec.*,orterun,prterun,mpirun_rsh", {starts_ranks}},
    {"srun,salloc,sbatch,jsrun,aprun", {starts_ranks, schedules}},
    {"flux", {starts_ranks, schedules}, "run,submit,bulksubmit,alloc,batch,start"},
    {"flux", {daemon}, "broker,start"},
    {"flux-broker,flux-start,flux-shell,orted,prted,hydra_pmi_proxy,hydra_bstrap_proxy,mpispawn,"
     "slurmstepd,palsd,jsmd",
     {daemon}},
    {"nvidia-cuda-mps-control", {serves_job}},
    {"sh,bash,dash,zsh,ksh,csh,tcsh,fish", {shell}},
    // GROMACS stops if OMP_NUM_THREADS disagrees with one of these flags.
    {"gmx,gmx_*,mdrun,mdrun_*", {sets_threads}, "-nt,-ntomp,-ntmpi,-ntomp_pme"},
    {"gmx,gmx_*,mdrun,mdrun_*", {counts_devices}, "-gpu_id,-gputasks"},
    {"lmp,lmp_*,lammps*", {counts_devices}, "g N,gpus N,gpu N"},
    {"julia,julia-*", {counts_devices}},
    // NAMD checks its `+devices` against the number of GPUs that it sees, and divides all of those
    // among its processes.
    {"namd,namd2,namd3,namd2_*,namd3_*", {counts_devices}},
    // Programs that use these libraries pick the device whose number is the local rank, and check
    // that number against the number of GPUs that they see.
    {"libnccl.so*,librccl.so*,libnvshmem*,libkokkos*,libquda*", {counts_devices}},
    {"all_reduce_perf*,all_gather_perf*,alltoall_perf*,broadcast_perf*,reduce_perf*,"
     "reduce_scatter_perf*,sendrecv_perf*",
     {counts_devices}},
    {"apptainer,singularity,bwrap,docker,podman,podman-hpc,enroot,shifter,ch-run,sarus,udocker,"
     "chroot,proot",
     {hides_shim}},
    {"ncu,nvprof,compute-sanitizer,cuda-gdb,cuda-memcheck,rocprof*,rocgdb,gdb,lldb,valgrind,perf,"
     "ltrace,heaptrack,hpcrun,tau_exec,vtune,likwid-pin,likwid-perfctr,hwloc-bind,xargs,flock,chrt,"
     "prlimit,setarch,setpriv,unshare,sudo,runuser,xvfb-run,charmrun",
     {runs_arguments}},
    // These names are matched as --steer matches them: anywhere in a library's file name, or
    // anywhere in its path if the name has a slash.
    {"taichi,quadrants,openmmcuda,pycuda/_driver", {opens_device_0}},
}};

bool matches_program_name(std::string_view pattern, std::string_view name) {
  if (!pattern.ends_with('*'))
    return pattern == name;
  pattern.remove_suffix(1);
  return name.starts_with(pattern);
}

// `wanted` has the form of `KnownProgram::only_with`.
bool has_argument(Words arguments, std::string_view wanted) {
  while (!wanted.empty()) {
    std::string_view number = take_field(wanted, ',');
    const std::string_view word = take_field(number, ' ');
    for (size_t i = 0; i < arguments.size(); ++i)
      if (std::string_view argument = arguments[i];
          take_field(argument, '=') == word &&
          (number.empty() || (i + 1 < arguments.size() && parse_number(arguments[i + 1]) > 1)))
        return true;
  }
  return false;
}

bool row_applies(const KnownProgram& row, std::string_view name, Words arguments) {
  for (std::string_view names = row.names; !names.empty();)
    if (matches_program_name(take_field(names, ','), name))
      return row.only_with.empty() || has_argument(arguments, row.only_with);
  return false;
}

// Returns the facts of the script or module that an interpreter's arguments name. After `-c` comes
// a program's text and not a name, so there are no facts then.
Facts facts_of_script(Words arguments, std::string_view added) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string_view word = arguments[i];
    if (!word.starts_with('-'))
      return facts_of_name(word, arguments.subspan(i + 1), added);
    if (word.starts_with("-m") && word.size() > 2) {
      word.remove_prefix(2);
      return facts_of_name(word, arguments.subspan(i + 1), added);
    }
    if (word == "-W" || word == "-X") // these options take the next word as their value
      ++i;
    else if (!word.starts_with("--") && word.ends_with('c'))
      break;
  }
  return {};
}

} // namespace

std::span<const KnownProgram> known_programs() {
  return table;
}

Facts facts_of_name(std::string_view name, Words arguments, std::string_view added) {
  name = base_name(name);
  Facts facts = is_python(name) ? Facts{counts_devices} : Facts{};
  for (const KnownProgram& row : table)
    if (row_applies(row, name, arguments))
      facts = facts | row.facts;
  while (!added.empty()) {
    std::string_view words = take_field(added, ',');
    std::string_view only_with = take_field(words, '=');
    if (row_applies({take_field(only_with, ':'), {}, only_with}, name, arguments))
      while (!words.empty())
        if (const auto fact = parse_mode<Fact>(take_field(words, '+')))
          facts = facts | Facts{*fact};
  }
  // We leave this fact out. It only serves `make_request`, to list the libraries to steer.
  return facts - Facts{opens_device_0};
}

Facts facts_of_command(Words command, std::string_view added) {
  if (command.empty())
    return {};
  const Facts facts = facts_of_name(command[0], command.subspan(1), added);
  const bool interprets = facts.has(shell) || is_python(command[0]);
  return interprets ? facts | facts_of_script(command.subspan(1), added) : facts;
}

Facts facts_of_variables(Variables variables) {
  const bool pins = variables.text("OMP_PLACES").find_first_of("{0123456789") == 0 ||
                    !variables.text("GOMP_CPU_AFFINITY").empty() ||
                    contains(variables.text("KMP_AFFINITY"), "proclist");
  // A wrapper may tell OpenMP or OpenACC to use the device whose number is the rank. The program
  // must then see all the GPUs.
  const bool names_device = parse_number(trim(variables.text("OMP_DEFAULT_DEVICE"))) > 0 ||
                            parse_number(trim(variables.text("ACC_DEVICE_NUM"))) > 0;
  return (variables.text(mps_variable).empty() ? Facts{} : Facts{names_mps_daemon}) |
         (names_device ? Facts{counts_devices} : Facts{}) | (pins ? Facts{names_cpus} : Facts{});
}

int requested_threads(Variables variables) {
  std::string_view levels = variables.text("OMP_NUM_THREADS");
  return parse_number(trim(take_field(levels, ','))).value_or(0);
}

bool is_python(std::string_view program) {
  std::string_view name = base_name(program);
  if (name.size() > 2 && name.ends_with('t') && is_digit(name[name.size() - 2]))
    name.remove_suffix(1); // the free-threaded build, as in python3.13t
  while (!name.empty() && (is_digit(name.back()) || name.back() == '.'))
    name.remove_suffix(1);
  return has_field("python,pypy,ipython", name);
}

bool is_binder(std::string_view program, std::string_view option) {
  return has_field("numactl,taskset,hwloc-bind,likwid-pin", base_name(program)) &&
         !has_field("-s,--show,-H,--hardware,--get,-p,-pc,-cp,--pid", option);
}

bool is_worker_command(Words command) {
  return std::ranges::any_of(command, [](std::string_view word) {
    return word == "--multiprocessing-fork" || word.ends_with("/workers/default_worker.py");
  });
}

bool is_multi_prog_step(Words command) {
  return !command.empty() && base_name(command[0]) == "srun" &&
         std::ranges::count(command, std::string_view("--multi-prog")) > 0;
}

bool ends_with_gpu_list(std::string_view text) {
  return text.ends_with("_VISIBLE_DEVICES") || text.ends_with("ZE_AFFINITY_MASK");
}

uint64_t gpu_lists_fingerprint(Variables variables) {
  uint64_t sum = 0; // a sum does not depend on the order of the variables
  for (const char* const* entry = variables.entries(); entry != nullptr && *entry != nullptr;
       ++entry)
    if (std::string_view rest = *entry; ends_with_gpu_list(take_field(rest, '=')))
      sum += fingerprint(*entry);
  return sum | 1U;
}

} // namespace gpubind
