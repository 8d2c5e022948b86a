// What gpubind knows of programs by their names. It never decides who is a rank; it only shapes
// what a rank, or the head of a job, is given.
#pragma once

#include "common/chars.hpp"

namespace gpubind {

enum class Fact {
  counts_devices, // takes "device LOCAL_RANK is mine" for granted, or starts a rank for each GPU
  sets_threads,   // has a thread count of its own, which OMP_NUM_THREADS would contradict
  starts_ranks,   // a job launcher
  schedules,      // one that has a scheduler grant its ranks their GPUs
  daemon,         // a scheduler starts it as a task, but it serves the whole node
  shell,
  opens_device_0, // a library that ignores the device that the program chose
  hides_shim,     // what it starts may not load the shim, as in a container
  serves_job,     // a rank starts it for all the ranks, so it gets what `--unbind` gives
  runs_arguments, // a native tool, such as a profiler, whose arguments name a program to run
  // The rest are seen in a script or in the process itself, and so have no word.
  names_mps_daemon,
  sets_one_list, // a wrapper that gives every rank the same visible list
  sets_own_list, // one whose list may differ from rank to rank
  may_place, // a binder, or a script that may set its own visible list or CPUs or start a launcher
  binds_memory,     // its memory policy allows only some NUMA nodes
  has_more_threads, // OMP_NUM_THREADS is more than the CPUs that it was bound to
  names_cpus,       // its variables pin OpenMP's threads to CPUs that they name by number
};

constexpr std::string_view words_of(Fact /*unused*/) {
  return "counts-devices|sets-threads|starts-ranks|schedules|daemon|shell|opens-device-0|hides-"
         "shim|serves-job|runs-arguments";
}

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
  // File names, Python modules, or libraries that a program links. A final `*` is any ending.
  std::string_view names;
  Facts facts;
  // The row holds only if one of these is among the arguments. `g N` is `g` and a number above 1.
  std::string_view only_with = {};
};

std::span<const KnownProgram> known_programs();

using Words = std::span<const char* const>;

// The facts of a program called `name`. `added` extends the table: `NAME=FACT,NAME:ARGUMENT=FACT`.
Facts facts_of_name(std::string_view name, Words arguments, std::string_view added);

// The facts of the process that `command` starts: an interpreter's, and those of its script.
Facts facts_of_command(Words command, std::string_view added);

constexpr std::string_view mps_variable = "CUDA_MPS_PIPE_DIRECTORY";

Facts facts_of_variables(Variables variables);

// The number in OMP_NUM_THREADS, or 0. A list such as `4,2` starts with the outer level.
int requested_threads(Variables variables);

// The name under which gpubind starts itself to hold a lease.
constexpr std::string_view lease_helper_name = "gpubind-lease";

inline bool is_gpubind(std::string_view program) {
  const std::string_view name = base_name(program);
  return name == "gpubind" || name == lease_helper_name;
}

bool is_python(std::string_view program);

// Whether `program` is a binder such as taskset. With `option` it may only report, as in `taskset
// -p`.
bool is_binder(std::string_view program, std::string_view option);

// Whether `multiprocessing` or Ray has started a process with this command as a worker.
bool is_worker_command(Words command);

// The tasks of `srun --multi-prog` cannot tell by themselves that they run different programs. So
// the plugin, or the gpubind that srun itself has loaded, sets this variable for them.
constexpr std::string_view multi_prog_variable = "GPUBIND_MULTI_PROG";
bool is_multi_prog_step(Words command);

// Whether `text` ends with the name of a variable that holds a visible list.
bool ends_with_gpu_list(std::string_view text);

// A fingerprint of the visible lists of all vendors. It is never 0.
uint64_t gpu_lists_fingerprint(Variables variables);

} // namespace gpubind
