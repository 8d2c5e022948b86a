#include "gpu/usage.hpp"

#include "common/kernel.hpp"
#include "follow/follow.hpp"
#include "process/state.hpp"

#include <atomic>
#include <unistd.h>

namespace gpubind {
namespace {

// The warning about a pile-up waits this long, because programs such as JAX open every GPU in turn,
// and reach their own a little after device 0.
constexpr int64_t warning_delay = 5 * second;

constinit std::atomic<bool> warned_of_lost_gpu;

// True once a pile-up is ruled out, for example because the process has opened a device other than
// 0, or has changed its visible list.
constinit std::atomic<bool> has_chosen;

// The time at which the warning is due, or 0 if none is scheduled.
constinit std::atomic<int64_t> warning_due;

// The PCI address of device 0, for the warning.
constinit std::array<char, 32> device_0{};

// A rank cannot see which GPUs the other ranks use, so the message says only what this rank has
// done. That may be perfectly correct in a program that hands out the GPUs in an order of its own.
// So this warning never stops the job, even under --strict.
void warn_of_pile_up() {
  if (warning_due.exchange(0) != 0 && !has_chosen)
    say("warning", "this rank was planned on GPU ", known_record()->gpus,
        ", but has used only device 0, which is GPU ", device_0.data(),
        "; if every rank does that, they share one GPU, and `gpubind --view own` or "
        "GPUBIND_VIEW=own gives each its own");
}

// A process that exits before the warning is due still prints it.
__attribute__((destructor)) void at_exit() {
  warn_of_pile_up();
}

} // namespace

void note_gpu(const Record& record, std::string_view pci, int ordinal) {
  if (!record.is_one_of_several() || ordinal != 0 || record.mixed_programs || warned_of_lost_gpu ||
      visible_fingerprint(Variables(environ)) != record.visible || is_worker(record)) {
    has_chosen = true;
  } else if (!record.gpus.empty() && !has_field(record.gpus, pci)) {
    Writer(device_0) << pci;
    warning_due = now() + warning_delay;
  }
}

bool has_used_only_device_0() {
  return !has_chosen;
}

void warn_of_lost_gpu(const Record& record, std::string_view pci, std::string_view cure) {
  if (!warned_of_lost_gpu.exchange(true))
    warn_or_stop("this process is on GPU ", pci, ", not on the planned ", record.gpus, "; ", cure);
}

void check_pile_up() {
  if (const int64_t due = warning_due.load(std::memory_order_relaxed); due != 0 && now() > due)
    warn_of_pile_up();
}

void forget_usage_after_fork() {
  warning_due = 0;
}

} // namespace gpubind
