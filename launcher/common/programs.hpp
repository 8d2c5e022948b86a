// The table of programs: what gpubind knows about a program from its name. The table never decides
// whether a process is a rank. It only affects what a rank, or the process that starts a job's
// ranks, is given.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

// Something that is known about a program or a library. Users add their own with --programs.
enum class Fact {
  // It must see all the job's GPUs, because it opens device LOCAL_RANK or starts a rank for each.
  counts_devices,
  // It has a thread count of its own, which our OMP_NUM_THREADS would contradict.
  sets_threads,
  // It is a job launcher, such as mpirun.
  starts_ranks,
  // It is a job launcher whose ranks get their GPUs from a scheduler, such as srun.
  schedules,
  // A scheduler may start it as a task, but it serves all the ranks of the node, as orted does.
  daemon,
  // It is a shell, so its arguments may name a script.
  shell,
  // It is a library that opens device 0, whichever device the program has chosen.
  opens_device_0,
  // The programs that it starts might not load the shim, as in a container.
  hides_shim,
  // One rank starts it for all the ranks, as with the MPS daemon. So it gets all that the job has,
  // as under --unbind.
  serves_job,
  // It is a native tool, such as a profiler, whose arguments name a program to run.
  runs_arguments,
  // The remaining facts are found in a script's text or in the process itself. They do not follow
  // from a name, so --programs has no words for them.
  //
  // CUDA_MPS_PIPE_DIRECTORY is set.
  names_mps_daemon,
  // It is a wrapper that gives every rank the same visible list.
  sets_one_list,
  // It is a wrapper whose visible list may differ from rank to rank.
  sets_own_list,
  // It may place the rank by itself. It is a binder such as taskset, or a script that sets a
  // visible list, chooses CPUs or starts a job launcher.
  may_place,
  // Its memory policy allows only some NUMA nodes.
  binds_memory,
  // OMP_NUM_THREADS is more than the number of CPUs that gpubind has bound it to.
  has_more_threads,
  // A variable such as OMP_PLACES pins its OpenMP threads to CPUs by their numbers.
  names_cpus,
};

constexpr std::string_view words_of(Fact /*unused*/) {
  return "counts-devices|sets-threads|starts-ranks|schedules|daemon|shell|opens-device-0|hides-"
         "shim|serves-job|runs-arguments";
}

// A set of facts.
class Facts {
public:
  constexpr Facts() = default;
  constexpr Facts(std::initializer_list<Fact> facts) {
    for (const Fact fact : facts)
      bits |= 1U << static_cast<unsigned>(fact);
  }
  [[nodiscard]] constexpr bool has(Fact fact) const { return !(*this & Facts{fact}).empty(); }
  [[nodiscard]] constexpr bool empty() const { return bits == 0; }
  friend constexpr Facts operator|(Facts a, Facts b) { return a.bits |= b.bits, a; }
  friend constexpr Facts operator&(Facts a, Facts b) { return a.bits &= b.bits, a; }
  friend constexpr Facts operator-(Facts a, Facts b) { return a.bits &= ~b.bits, a; }
  bool operator==(const Facts&) const = default;

  unsigned bits = 0;
};

// One row of the table. Lists are separated by commas.
struct KnownProgram {
  // The names of programs, Python modules or linked libraries. A `*` at the end matches any ending.
  std::string_view names;
  Facts facts;
  // If this is not empty, the row applies only if the program has one of these arguments. An entry
  // such as `g N` matches the argument `g` if a number above 1 follows it.
  std::string_view only_with = {};
};

std::span<const KnownProgram> known_programs();

using Words = std::span<const char* const>;

// Returns the facts of the program called `name` when it runs with these arguments. `added` holds
// the rows that the user has added with --programs, separated by commas. Each has the form
// `NAME=FACT`, or `NAME:ARGUMENT=FACT` if it applies only with that argument.
Facts facts_of_name(std::string_view name, Words arguments, std::string_view added);

// Returns the facts of the command's program. If that is Python or a shell, the facts that the
// table has for its script or module are included.
Facts facts_of_command(Words command, std::string_view added);

constexpr std::string_view mps_variable = "CUDA_MPS_PIPE_DIRECTORY";

// Returns the facts that follow from a process's environment variables.
Facts facts_of_variables(Variables variables);

// Returns the number in OMP_NUM_THREADS, or 0 if there is none. For a list such as `4,2`, which
// describes nested parallel regions, it returns the number for the outermost one.
int requested_threads(Variables variables);

// The name under which gpubind starts itself to hold a lease.
constexpr std::string_view lease_helper_name = "gpubind-lease";

inline bool is_gpubind(std::string_view program) {
  const std::string_view name = base_name(program);
  return name == "gpubind" || name == lease_helper_name;
}

bool is_python(std::string_view program);

// Returns whether `program` sets the CPUs of a command, as taskset does. `option` is its first
// argument. With some options a binder runs no command, as in `taskset -p`, and does not count.
bool is_binder(std::string_view program, std::string_view option);

// Whether `multiprocessing` or Ray has started a process with this command as a worker.
bool is_worker_command(Words command);

// The tasks of `srun --multi-prog` cannot tell by themselves that they run different programs. So
// the plugin, or the gpubind that srun itself has loaded, sets this variable for them.
constexpr std::string_view multi_prog_variable = "GPUBIND_MULTI_PROG";
bool is_multi_prog_step(Words command);

// Whether `text` ends with the name of a variable that holds a visible list.
bool ends_with_gpu_list(std::string_view text);

// Returns a hash of all the vendors' visible lists, by which a later change to any of them can be
// noticed. The result is never 0.
uint64_t gpu_lists_fingerprint(Variables variables);

} // namespace gpubind
