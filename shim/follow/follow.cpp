#include "follow/follow.hpp"

#include "ask/answer.hpp"
#include "common/lock.hpp"
#include "common/move.hpp"
#include "common/programs.hpp"
#include "common/rank.hpp"
#include "common/undo_record.hpp"
#include "follow/memory.hpp"
#include "follow/origin.hpp"
#include "process/state.hpp"

#include <cerrno>
#include <unistd.h>

namespace gpubind {
namespace {

// The place of a process that made itself a rank while it ran. Its variables cannot be changed any
// more, so it keeps its record, and only its CPUs and memory are the rank's.
struct LateRank {
  bool asked = false;
  CpuSet cpus;
  std::array<char, 1024> gpus{};
};

// Masks are large and the caller's stack may be small, so they are kept here, under the mutex.
constinit Mutex mutex;
constinit Origin origin;
constinit CpuSet followed; // for the GPUs that this very process has used
constinit CpuSet from;
constinit CpuSet near;
constinit LateRank late;
constinit bool is_worker = false;

bool is_worker_command(std::span<const char* const> command) {
  return std::ranges::any_of(command, [](std::string_view word) {
    return word == "--multiprocessing-fork" || word.ends_with("/workers/default_worker.py");
  });
}

// A thread with another mask was pinned by the program, and stays.
__attribute__((noinline)) void move_threads(const CpuSet& old, const CpuSet& to) {
  move_threads(0, to, [&](const CpuSet& cpus) { return cpus == old; });
}

__attribute__((noinline)) void note_origin() {
  if (origin.current.empty())
    origin.cpus = get_affinity(getpid());
}

__attribute__((noinline)) bool has_users_policy(const Record& record) {
  const MemoryMode mode = get_memory_policy().mode;
  return mode != MemoryMode::none && (mode != MemoryMode::prefer || record.memory != mode);
}

// The program may have set another since.
__attribute__((noinline)) void drop_our_policy() {
  if (origin.has_our_policy && get_memory_policy().mode == MemoryMode::prefer)
    clear_memory_policy();
}

__attribute__((noinline)) bool has_no_policy() {
  return get_memory_policy().mode == MemoryMode::none;
}

// After a fork, the OpenMP of LLVM and Intel restores the mask that it saw at its start. Handlers
// run in the order in which they were set, so this one is set only once the process moves.
void keep_fork_in_domain() {
  if (origin.children_stay && !origin.current.empty() && get_affinity() == origin.cpus)
    set_affinity(origin.current);
}

// Returns false if the process has to stay.
bool move_to(const CpuSet& cpus, const Record& record) {
  from = origin.current.empty() ? origin.cpus : origin.current;
  if (cpus == from)
    return true;
  origin.current = cpus;
  origin.children_stay = is_worker || record.rank >= 0 || !late.cpus.empty();
  // The children of a process that started as a rank keep its CPUs, and need no note.
  if ((record.rank < 0 || late.asked) && !publish_origin(origin, record.pool)) {
    explain("its children could not be told to leave CPUs ", cpus, ", so this process stays");
    origin.current = from;
    return false;
  }
  move_threads(from, cpus);
  if (static constinit bool is_set = false; origin.children_stay && !std::exchange(is_set, true))
    pthread_atfork(nullptr, nullptr, keep_fork_in_domain);
  const bool left_some = std::ranges::any_of(from, [&](int cpu) { return !cpus.has(cpu); });
  if (left_some && record.follow_memory && !has_users_policy(record))
    move_pages_next_to(cpus);
  return true;
}

__attribute__((noinline)) void bind_as(std::string_view text) {
  const std::optional<Record> record = parse_record(text);
  if (!record || record->rank < 0 || record->cpus.empty())
    return;
  late.cpus = record->cpus;
  Writer(late.gpus) << record->gpus;
  origin.has_our_policy = record->memory != MemoryMode::none;
  if (!move_to(late.cpus, *record))
    return;
  set_memory_policy(record->memory, record->nodes);
  explain("this process has made itself rank ", record->rank, ", so it gets CPUs ", late.cpus);
}

__attribute__((noinline)) void bind_if_late_rank() {
  const Record* known = known_record();
  const Variables variables(environ);
  if (late.asked || !followed.empty() || (known != nullptr && known->rank >= 0) ||
      !find_rank(variables, known != nullptr ? known->seen : "",
                 read_undo_record(variables).value_or(UndoRecord{}).seen))
    return;
  late.asked = true;
  note_origin();
  // The launcher divides the mask that it inherits.
  if (!origin.current.empty()) {
    move_threads(origin.current, origin.cpus);
    origin.current = origin.cpus;
  }
  const Answer answer(nullptr, {}, environ);
  if (answer.says(stop_answer))
    _exit(exit_failure);
  bind_as(answer.record_text());
  // The same answer tells which CPUs are next to which GPU, so the process is not planned again.
  if (known == nullptr)
    adopt_record(answer.record_text(), [](Record& record) {
      record.rank = -1;
      record.visible_count = record.hip_count = 0;
      record.render = RenderMode::off;
      record.cpus = record.pool;
      record.follow = record.follow || !record.keeps_cpus;
    });
}

__attribute__((noinline)) bool add_near(const Record& record, std::string_view pci, CpuSet& cpus) {
  const std::optional<CpuSet> domain = cpus_near(record, pci);
  if (domain)
    cpus |= *domain;
  return domain.has_value();
}

// A job that has few cores needs them all, far or near: no other job will use those that it
// leaves. So a process moves if it keeps most of the cores that its GPU has. A worker also moves
// if it keeps several, and the rest lie next to the job's other GPUs, where other workers run.
bool can_spare_far_cpus(const Record& record, int domain_size) {
  constexpr int several = 4;
  if (2 * near.count() > domain_size)
    return true;
  if (!is_worker || near.count() < several)
    return false;
  static constinit CpuSet covered;
  for (std::string_view gpus = record.gpus; !gpus.empty();)
    add_near(record, take_field(gpus, ','), covered);
  return std::ranges::all_of(origin.cpus, [](int cpu) { return covered.has(cpu); });
}

// Leaves in `near` the CPUs that the process is to have for this GPU.
bool find_near(const Record& record, std::string_view pci) {
  if (has_field(late.gpus.data(), pci)) {
    near = late.cpus;
    return true;
  }
  std::ranges::fill(near.words(), 0);
  add_near(record, pci, near);
  const int domain_size = near.count();
  const bool as_rank = record.rank >= 0 && !record.follow && !late.asked;
  if (!as_rank)
    near &= origin.cpus;
  // A record that was asked for on borrowed CPUs has only those for its pool.
  if (as_rank || record.pool != origin.current)
    near &= record.pool;
  if (near.empty())
    explain("no CPU of this process is known to be next to GPU ", pci);
  else if (!as_rank && late.cpus.empty() && followed.empty() &&
           !can_spare_far_cpus(record, domain_size))
    explain("the job has too few CPUs next to GPU ", pci, " to give up its others");
  else
    return true;
  return false;
}

void keep_planned_cpus(const Record& record, Kept kept) {
  std::ranges::fill(near.words(), 0);
  for (std::string_view gpus = kept == Kept::far ? record.gpus : ""; !gpus.empty();)
    add_near(record, take_field(gpus, ','), near);
  for (const int cpu : record.cpus)
    if (!near.has(cpu))
      followed.add(cpu);
}

void follow(const Record& record, std::string_view pci, Kept kept) {
  bind_if_late_rank();
  if (record.workers_only && !is_worker && late.cpus.empty())
    return explain("the scheduler has granted this process its CPUs, so it keeps them all");
  note_origin();
  if (find_near(record, pci))
    followed |= near;
  else if (record.follow && followed.empty())
    followed = origin.cpus;
  if (kept != Kept::none && !followed.empty())
    keep_planned_cpus(record, kept);
  if (followed.empty() || (origin.current.empty() && followed == origin.cpus))
    return;
  // A policy is the thread's own, so each thread that opens a GPU brings its own up to date.
  const bool moves = followed != origin.current;
  origin.has_our_policy |= record.rank >= 0 && record.memory == MemoryMode::prefer;
  drop_our_policy();
  const bool prefers = record.follow_memory && followed != origin.cpus && has_no_policy();
  origin.has_our_policy |= prefers;
  if (!move_to(followed, record))
    return;
  if (prefers)
    prefer_nodes_of(followed);
  if (moves)
    explain("following GPU ", pci, " to CPUs ", followed);
}

void return_to_origin() {
  set_affinity(origin.cpus);
  drop_our_policy();
}

void forget_origin() {
  forget_published_origin();
  std::ranges::fill(origin.current.words(), 0);
  origin.has_our_policy = false;
}

__attribute__((noinline)) void start_from_origin(Variables variables,
                                                 std::span<const char* const> command) {
  const bool borrowed = read_origin(origin, variables);
  // Ranks, and whatever starts them, divide all that the job has.
  const bool divides = find_rank(variables) || (!command.empty() && is_gpubind(command[0])) ||
                       facts_of_command(command, "").has(Fact::starts_ranks);
  if (borrowed && origin.children_stay && !divides)
    return;
  if (borrowed) {
    return_to_origin();
    explain("the parent has followed its GPU; this process starts again on CPUs ", origin.cpus);
  }
  forget_origin();
}

} // namespace

void before_gpu_runtime() {
  const int saved_errno = errno;
  const Lock lock(mutex);
  bind_if_late_rank();
  errno = saved_errno;
}

bool strays_as_late_rank(std::string_view pci) {
  const Lock lock(mutex);
  return late.gpus[0] != '\0' && !has_field(late.gpus.data(), pci);
}

void follow_gpu(const Record& record, std::string_view pci, Kept kept) {
  const int saved_errno = errno;
  const Lock lock(mutex);
  follow(record, pci, kept);
  errno = saved_errno;
}

void stop_following(const Record& record) {
  const int saved_errno = errno;
  const Lock lock(mutex);
  if (!followed.empty())
    drop_our_policy();
  if (!followed.empty() && move_to(late.cpus.empty() ? origin.cpus : late.cpus, record) &&
      record.memory == MemoryMode::prefer)
    set_memory_policy(record.memory, record.nodes);
  std::ranges::fill(followed.words(), 0);
  errno = saved_errno;
}

void leave_parents_domain(Variables variables, std::span<const char* const> command) {
  is_worker = is_worker_command(command);
  if (has_origin())
    start_from_origin(variables, command);
}

void leave_domain_after_fork() {
  mutex.reset_after_fork();
  std::ranges::fill(followed.words(), 0);
  if (origin.current.empty() || origin.children_stay)
    return;
  if (get_affinity() == origin.current)
    return_to_origin();
  forget_origin();
}

} // namespace gpubind
