#include "cuda/default_device.hpp"

#include "common/cuda_driver.hpp"
#include "cuda/contexts.hpp"
#include "cuda/devices.hpp"
#include "gpu/usage.hpp"
#include "interpose/neighbours.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

using driver::api;

enum class Loan : char {
  possible, // the thread has neither asked nor chosen
  none,
  held,
  owed, // given back from beneath another context, which may be popped
};

// Initial-exec, because the other models allocate through the loader.
__attribute__((tls_model("initial-exec"))) thread_local Loan loan = Loan::possible;

constinit std::atomic<cuda::Context> lent;
constinit std::atomic<cuda::Device> lent_device;
constinit std::atomic<bool> kept; // for good: it is in use, or the program came back to it

bool borrow(cuda::Device device) {
  cuda::Context context = nullptr;
  if (retain_primary(api.retain_primary.get(), &context, device) != cuda::success)
    return false;
  lent_device = device;
  lent = context;
  loan = Loan::held;
  return true;
}

__attribute__((noinline)) void supply() {
  const bool owed = loan == Loan::owed;
  if (!owed)
    loan = Loan::none;
  const std::optional<cuda::Device> home = home_device();
  cuda::Context context = nullptr;
  if (!home || api.current(&context) != cuda::success || context != nullptr)
    return;
  // A program that has chosen other devices has a mapping of its own, and wants no context here.
  if ((!owed && uses_only_others(*home)) || !borrow(*home))
    return;
  if (owed) // ending and starting a context again and again would be very slow
    kept = true;
  api.set_current(lent);
  explain("this thread has chosen no device, so it gets device ", *home);
}

__attribute__((noinline)) void give_back(cuda::Context chosen, bool stacks) {
  cuda::Context below = nullptr;
  if (stacks && api.pop(&chosen) == cuda::success) {
    if (api.current(&below) == cuda::success && below == lent)
      api.set_current(nullptr);
    api.push(chosen);
  }
  loan = stacks ? Loan::owed : Loan::none;
  release_primary(api.release_primary.get(), lent_device);
  explain("this thread has chosen a context, so it gives back the unused one on device ",
          lent_device.load());
}

} // namespace

bool has_default_device() {
  const Record* record = known_record();
  return record != nullptr && record->visible_count > 0 && record->view == View::all;
}

void note_choice() {
  if (loan == Loan::possible)
    loan = Loan::none;
}

void supply_default_context() {
  check_crowding();
  if ((loan == Loan::possible || loan == Loan::owed) && is_started())
    supply();
}

void before_work() {
  check_crowding();
  if (loan == Loan::owed)
    supply();
  cuda::Context context = nullptr;
  if (loan != Loan::held || (kept && is_used(lent_device)) ||
      api.current(&context) != cuda::success || context != lent)
    return;
  kept = true;
  note_use(lent_device);
}

// The program may have saved the handle that it was told, or passed it to another thread.
void before_switch(cuda::Context context) {
  if (context != nullptr && context == lent.load(std::memory_order_relaxed) && loan != Loan::held &&
      !(kept && is_used(lent_device)) && borrow(lent_device))
    kept = true;
}

cuda::Result after_switch(cuda::Result result, cuda::Context context, bool stacks) {
  if (loan == Loan::held && result == cuda::success && context != nullptr && context != lent &&
      !kept && !has_neighbours())
    give_back(context, stacks);
  return result;
}

} // namespace gpubind
