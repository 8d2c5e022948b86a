#include "follow/follow.hpp"

#include "ask/answer.hpp"
#include "common/kernel.hpp"
#include "common/programs.hpp"
#include "common/rank.hpp"
#include "common/start.hpp"
#include "follow/memory.hpp"
#include "follow/origin.hpp"
#include "process/lock.hpp"
#include "process/state.hpp"

#include <cerrno>
#include <dirent.h>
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
constinit Loan loan;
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

// A thread with another mask was pinned by the program, and stays. Threads started meanwhile have
// the old mask, so the list is read until it holds no more such.
__attribute__((noinline)) void move_threads(const CpuSet& old, const CpuSet& to) {
  constexpr int max_passes = 8;
  bool moved = old != to;
  for (int pass = 0; moved && pass < max_passes; ++pass) {
    moved = false;
    DIR* tasks = opendir("/proc/self/task");
    if (tasks == nullptr)
      return;
    while (const dirent* entry = readdir(tasks))
      if (const auto thread = parse_number(entry->d_name); thread && get_affinity(*thread) == old)
        moved = set_affinity(to, *thread) == 0 || moved;
    closedir(tasks);
  }
}

__attribute__((noinline)) void note_origin() {
  if (loan.current.empty())
    loan.origin = get_affinity(getpid());
}

__attribute__((noinline)) bool has_users_policy(const Record& record) {
  const MemoryMode mode = get_memory_policy().mode;
  return mode != MemoryMode::none && (mode != MemoryMode::prefer || record.memory != mode);
}

// Returns false if the process has to stay.
bool move_to(const CpuSet& cpus, const Record& record) {
  from = loan.current.empty() ? loan.origin : loan.current;
  if (cpus == from)
    return true;
  loan.current = cpus;
  loan.children_stay = is_worker || record.rank >= 0 || !late.cpus.empty();
  // The children of a process that started as a rank keep its CPUs, and need no note.
  if ((record.rank < 0 || late.asked) && !publish_loan(loan, record.pool)) {
    explain("its children could not be told to leave CPUs ", cpus, ", so this process stays");
    loan.current = from;
    return false;
  }
  move_threads(from, cpus);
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
  loan.has_our_policy = record->memory != MemoryMode::none;
  if (!move_to(late.cpus, *record))
    return;
  set_memory_policy(record->memory, record->nodes);
  explain("this process has made itself rank ", record->rank, ", so it gets CPUs ", late.cpus);
}

__attribute__((noinline)) void bind_if_late_rank() {
  const Record* known = known_record();
  if (late.asked || !followed.empty() || (known != nullptr && known->rank >= 0) ||
      decide_start(Variables(environ), std::array{"program"}, known) != Start::bind)
    return;
  late.asked = true;
  note_origin();
  // The launcher divides the mask that it inherits.
  if (!loan.current.empty()) {
    move_threads(loan.current, loan.origin);
    loan.current = loan.origin;
  }
  const Answer answer({}, environ);
  if (answer.says_stop())
    _exit(exit_failure);
  bind_as(answer.record_text());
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
  return std::ranges::all_of(loan.origin, [](int cpu) { return covered.has(cpu); });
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
  const bool as_rank = record.rank >= 0 && !late.asked;
  if (!as_rank)
    near &= loan.origin;
  // A record that was asked for on borrowed CPUs has only those for its pool.
  if (as_rank || record.pool != loan.current)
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

void follow(const Record& record, std::string_view pci) {
  bind_if_late_rank();
  note_origin();
  if (find_near(record, pci))
    followed |= near;
  else if (record.rank < 0 && followed.empty())
    followed = loan.origin;
  if (followed.empty() || followed == (loan.current.empty() ? loan.origin : loan.current))
    return;
  // The policy names the node of the GPU that was planned.
  if (loan.has_our_policy || (record.rank >= 0 && record.memory == MemoryMode::prefer))
    clear_memory_policy();
  loan.has_our_policy = false;
  if (move_to(followed, record))
    explain("following GPU ", pci, " to CPUs ", followed);
}

void return_loan() {
  set_affinity(loan.origin);
  if (loan.has_our_policy)
    clear_memory_policy();
}

void forget_loan() {
  end_loan();
  std::ranges::fill(loan.current.words(), 0);
  loan.has_our_policy = false;
}

__attribute__((noinline)) void settle_loan(Variables variables,
                                           std::span<const char* const> command) {
  const bool borrowed = read_loan(loan, variables);
  // Ranks, and whatever starts them, divide all that the job has.
  const bool divides = find_rank(variables) ||
                       (!command.empty() && base_name(command[0]) == "gpubind") ||
                       facts_of_command(command, "").has(Fact::starts_ranks);
  if (borrowed && loan.children_stay && !divides)
    return;
  if (borrowed) {
    return_loan();
    explain("the parent has followed its GPU; this process starts again on CPUs ", loan.origin);
  }
  forget_loan();
}

} // namespace

void before_gpu_runtime() {
  const int saved_errno = errno;
  const Lock lock(mutex);
  bind_if_late_rank();
  errno = saved_errno;
}

void follow_gpu(const Record& record, std::string_view pci) {
  const int saved_errno = errno;
  const Lock lock(mutex);
  follow(record, pci);
  errno = saved_errno;
}

void stop_following(const Record& record) {
  const int saved_errno = errno;
  const Lock lock(mutex);
  if (!followed.empty() && move_to(late.cpus.empty() ? loan.origin : late.cpus, record) &&
      record.memory == MemoryMode::prefer)
    set_memory_policy(record.memory, record.nodes);
  std::ranges::fill(followed.words(), 0);
  errno = saved_errno;
}

void leave_parents_domain(Variables variables, std::span<const char* const> command) {
  is_worker = is_worker_command(command);
  if (has_loan())
    settle_loan(variables, command);
}

void leave_domain_after_fork() {
  mutex.reset_after_fork();
  std::ranges::fill(followed.words(), 0);
  if (loan.current.empty())
    return;
  const CpuSet inherited = get_affinity();
  if (loan.children_stay) {
    // After a fork, the OpenMP of LLVM and Intel restores the mask that it saw at its start.
    if (inherited == loan.origin)
      set_affinity(loan.current);
    return;
  }
  if (inherited == loan.current)
    return_loan();
  forget_loan();
}

} // namespace gpubind
