// GPUBIND_STATE: what a bound process tells its shim and its descendants.
#pragma once

#include "common/index_set.hpp"
#include "common/modes.hpp"
#include "common/programs.hpp"

namespace gpubind {

constexpr std::string_view record_variable = "GPUBIND_STATE";

// With any value that means "on", the shim does nothing. With this one, nor does the command.
constexpr std::string_view disable_variable = "GPUBIND_DISABLE";
constexpr std::string_view disable_all = "all";

inline bool disables_all(Variables variables) {
  return equal_ignoring_case(variables.text(disable_variable), disable_all);
}

// The mode of a scheduler's plugin. It holds for the jobs whose users have not asked for gpubind.
constexpr std::string_view site_mode_variable = "GPUBIND_SITE_MODE";

// Linux refuses an environment string of 128 KiB or more.
constexpr size_t max_record_size = size_t{120} * 1024;

// The views point into the text that the record was parsed from. Lists are separated by commas.
struct Record {
  // Who was bound.
  RunMode mode = RunMode::normal;
  std::string_view launcher;
  int rank = -1;               // -1: no rank
  int size = 0;                // 0: not known
  std::string_view seen;       // see `find_rank`
  bool worker = false;         // a running program has started it, to work on a GPU of its choice
  bool mixed_programs = false; // see `Job::mixed_programs`

  // What it was given.
  CpuSet pool;
  CpuSet cpus; // empty: the process was left unbound
  NodeSet nodes;
  MemoryMode memory = MemoryMode::none;
  std::string_view gpus;             // PCI addresses
  std::string_view uuids;            // of the same GPUs; empty if any is unknown
  std::string_view names;            // of the same GPUs, as the visible list spells them
  std::string_view other_ranks_gpus; // PCI addresses of the other ranks' GPUs
  std::string_view defaults;         // `NAME:fingerprint` of each variable that an inner rank drops

  // What --gpus or a lease confines its job to. The shim refuses the node's other GPUs.
  std::string_view requested = {};       // PCI addresses; empty if there is no such request
  std::string_view requested_uuids = {}; // of the same GPUs; empty if any is unknown
  std::string_view lease = {};           // a socket's name that exists while the job has its lease
  uint64_t lease_network = 0;            // the `network_namespace` in which that name can be seen
  bool lacks_lease = false; // --gpus free was left to a scheduler's ranks, and this process is none

  // What it sees.
  View view = View::own;
  uint64_t visible = 0;  // `visible_fingerprint` as the launcher left it
  int visible_count = 0; // 0: no CUDA device is this process's own
  int hip_count = 0;     // the same for HIP
  int home = 0;          // the ordinal of its first GPU
  int fold_below = 0;    // the ordinals that a program may take for its own
  std::string_view
      original_order; // the GPUs that it would count without gpubind, if it sees others now
  std::string_view grant = {}; // the variable whose GPUs the visible list has numbered anew

  // What the shim is to do.
  std::string_view near;  // a table for `find_gpu`: the CPUs around each GPU, for reports
  std::string_view moves; // another: where the process goes when it opens each GPU
  bool only_workers_move = false;
  bool moves_memory = false; // false: its pages and its memory policy are not ours to change
  std::string_view steer;
  PeerMode peer = PeerMode::automatic;
  RenderMode render = RenderMode::off;
  bool strict = false;
  bool quiet = false;       // the user has not asked for gpubind, and is to hear nothing of it
  bool shows_place = false; // -v
  bool verbose = false;
  std::string_view remark;       // `level|cause|cure`, to print once the process starts CUDA
  bool remark_is_on_gpu = false; // it is about the planned GPU, so it waits until that is opened

  // For --report and --log; see common/log.hpp.
  bool report = false;
  std::string_view log = {};
  std::string_view job = {};
  std::string_view step = {};
  std::string_view user = {};
  int gpu_count = 0;                  // of the job
  bool is_on_gpus_socket = false;     // some of `cpus` are on the socket of its GPU
  std::string_view expected_gpu = {}; // in the mode observe, the GPU that the rank is expected on
  std::string_view quota_cgroup = {}; // the directory of the cgroup that has the tightest CPU quota

  // A node's only rank is placed like a process that is no rank.
  [[nodiscard]] bool is_one_of_several() const { return rank >= 0 && size != 1; }
};

void write_record(Writer& out, const Record& record);
std::optional<Record> parse_record(std::string_view text);

// The same into a fresh record, which spares the stack two copies.
bool parse_record(std::string_view text, Record& record);

// A table reads `pci,pci=cpus=threads/pci=cpus=threads`. See `Move` for the threads.
struct GpuEntry {
  std::string_view cpus;
  int threads = 0;
};

// Nothing if the table does not list the GPU.
std::optional<GpuEntry> find_gpu(std::string_view table, std::string_view pci);

// The ways in which this process no longer fits the CPUs that the record has bound it to.
Facts facts_against(const Record& record, Variables variables);

// Whether this process may yet be moved, and is on other CPUs than the record says. Its parent has
// then been moved, or a binder such as taskset has chosen them.
bool is_on_other_cpus(const Record& record);

uint64_t visible_fingerprint(Variables variables);

} // namespace gpubind
