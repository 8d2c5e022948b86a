#include "gpu/usage.hpp"

#include "common/kernel.hpp"
#include "common/lock.hpp"
#include "follow/follow.hpp"
#include "gpu/swap.hpp"
#include "process/state.hpp"

#include <atomic>
#include <cstdio>
#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

// Programs such as JAX open every GPU in turn, and reach their own a little later.
constexpr int64_t patience = 5 * second;

constinit std::atomic<bool> drifted;
constinit std::atomic<int64_t> warning_due; // 0: none is waiting

constinit Mutex mutex;
constinit bool uses_own = false;
constinit bool away = false;              // its cores are next to another GPU
constinit bool visits = false;            // it has opened another GPU before its own
constinit bool opened_first = false;      // that GPU is its device 0
constinit std::array<char, 32> crowded{}; // the first GPU of another rank that it opened

// CPUs that the user has chosen, by an option or a binder, stay. So do those that are near already.
__attribute__((noinline)) bool should_leave(const Record& record, std::string_view pci) {
  const std::optional<CpuSet> near = cpus_near(record, pci);
  return near && !record.keeps_cpus && get_affinity(getpid()) == record.cpus &&
         !std::ranges::all_of(record.cpus, [&](int cpu) { return near->has(cpu); });
}

void warn_of_crowding() {
  const Record& record = *known_record();
  if (warning_due.exchange(0) != 0 && !has_visitor(record.gpus))
    warn_or_stop(
        "this rank has opened GPU ", crowded.data(), ", which is another rank's, and not its own, ",
        record.gpus, "; ",
        record.mode != RunMode::normal
            ? "start it behind `gpubind --mode normal --`, or have it pick device LOCAL_RANK"
        : opened_first ? "use `gpubind --view own`, or --steer the library that opens it"
                       : "give each rank another device, or name their order with --gpus");
}

__attribute__((destructor)) void at_exit() {
  if (warning_due == 0)
    return;
  if (known_record()->strict) // it then ends the process before libc would do this
    std::fflush(nullptr);
  warn_of_crowding();
}

} // namespace

void note_gpu(const Record& record, std::string_view pci, int ordinal) {
  if (record.follow)
    follow_gpu(record, pci);
  const Lock lock(mutex);
  if (strays_as_late_rank(pci) && !std::exchange(visits, true))
    announce_visit(pci);
  if (record.follow || record.rank < 0 || record.gpus.empty())
    return;
  if (has_field(record.gpus, pci)) {
    uses_own = true;
    warning_due = 0;
    if (std::exchange(away, false))
      stop_following(record);
  }
  if (uses_own)
    return;
  const bool is_taken = has_field(record.taken, pci);
  const bool is_first = !std::exchange(visits, true);
  if (is_first)
    announce_visit(pci);
  away = away || should_leave(record, pci);
  // Unless another rank takes its cores over, they would lie idle while it crowds others.
  const bool may_crowd = is_taken || record.mode != RunMode::normal;
  const bool swapped = has_visitor(record.gpus, is_first && away && is_taken);
  const Kept kept = swapped ? Kept::far : Kept::all;
  if (away)
    follow_gpu(record, pci, may_crowd ? kept : Kept::none);
  const bool first = crowded[0] == '\0' && is_taken && !swapped && !drifted;
  if (first) {
    Writer(crowded) << pci;
    opened_first = ordinal == 0;
  }
  if (first || warning_due != 0)
    warning_due = now() + patience;
}

bool is_leased(const Record& record, std::string_view pci) {
  // A GPU that the launcher did not see proves nothing.
  return record.leased.empty() || has_field(record.leased, pci) || !contains(record.near, pci);
}

void check_lease(const Record& record, std::string_view pci) {
  if (is_leased(record, pci))
    return;
  if (record.leased == "none")
    warn_or_stop("this process has opened GPU ", pci,
                 " with no lease, as it did not start as a rank; ",
                 "start the job with `gpubind --gpus free:N`, with N the number of GPUs");
  else
    warn_or_stop("this process has opened GPU ", pci, ", which may be another job's: its lease is ",
                 "for ", record.leased, "; leave CUDA_VISIBLE_DEVICES as gpubind has set it");
}

void note_drift(const Record& record, std::string_view pci, std::string_view cure) {
  if (!drifted.exchange(true))
    warn_or_stop("this process is on GPU ", pci, ", not on the planned ", record.gpus,
                 record.strict ? "; " : ", so it gets the cores next to that one; ", cure);
}

void check_crowding() {
  if (const int64_t due = warning_due.load(std::memory_order_relaxed); due != 0 && now() > due)
    warn_of_crowding();
}

void forget_usage_after_fork() {
  mutex.reset_after_fork();
  warning_due = 0;
}

} // namespace gpubind
