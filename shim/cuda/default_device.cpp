#include "cuda/default_device.hpp"

#include "common/cuda_driver.hpp"
#include "cuda/contexts.hpp"
#include "cuda/devices.hpp"
#include "gpu/usage.hpp"
#include "interpose/loader.hpp"
#include "interpose/neighbours.hpp"
#include "process/state.hpp"

#include <utility>

namespace gpubind {
namespace {

using driver::api;

enum class Loan : char {
  possible, // the thread has neither asked nor chosen
  none,
  // cudaGetDevice has named the rank's GPU. The program may have left out its cudaSetDevice for
  // that reason, as torch does, so the thread's work must land there whatever else happens.
  promised,
  held,
  owed, // given back from beneath another context, which may be popped
};

// Initial-exec, because the other models allocate through the loader.
__attribute__((tls_model("initial-exec"))) thread_local Loan loan = Loan::possible;
__attribute__((tls_model("initial-exec"))) thread_local bool is_in_get_device = false;

constinit std::atomic<cuda::Context> lent;
constinit std::atomic<cuda::Device> lent_device;
constinit std::atomic<bool>
    keeps_lent_context; // for good: it is in use, or the program came back to it

// The paths of the libraries that have a runtime linked in, as NCCL and CuPy do.
constinit std::array<std::atomic<const char*>, 64> static_runtimes{};

bool may_borrow() {
  return loan != Loan::none && loan != Loan::held && is_started();
}

cuda::Result borrow(cuda::Device device) {
  cuda::Context context = nullptr;
  if (const cuda::Result error = retain_primary(api.retain_primary.get(), &context, device))
    return error;
  lent_device = device;
  lent = context;
  loan = Loan::held;
  return cuda::success;
}

// The device that the thread's work is to land on, if it has no context and that is not device 0.
// A thread that gets no such device at its first question keeps the runtime's own default.
std::optional<cuda::Device> default_device() {
  const std::optional<cuda::Device> home = own_device();
  cuda::Context context = nullptr;
  // A program that has chosen other devices has a mapping of its own, and wants no context here.
  if (home && api.current(&context) == cuda::success && context == nullptr &&
      (loan != Loan::possible || !uses_only_others(*home)))
    return home;
  if (loan == Loan::possible)
    loan = Loan::none;
  return std::nullopt;
}

bool is_exclusive(cuda::Device device) {
  int mode = 0;
  return api.device_attribute(&mode, cuda::attribute_compute_mode, device) == cuda::success &&
         mode != 0;
}

// Whether the code at `caller` asks for the context because it has work to do. A shared runtime
// does, since its cudaGetDevice never gets here. The questions of a static runtime cannot be told
// from its work, so it counts only once the thread has been promised the device.
bool is_about_to_work(const void* caller) {
  const char* library = library_of(caller);
  return base_name(library).starts_with("libcudart") ||
         (loan != Loan::possible && std::ranges::any_of(static_runtimes, [&](const auto& known) {
            return known == library;
          }));
}

// `caller` is null if the thread is known to have work to do.
__attribute__((noinline)) cuda::Result lend_context(const void* caller) {
  const std::optional<cuda::Device> device = default_device();
  if (!device || (caller != nullptr && is_exclusive(*device) && !is_about_to_work(caller)))
    return cuda::success;
  const Loan before = loan;
  if (const cuda::Result error = borrow(*device)) {
    loan = before == Loan::possible ? Loan::none : before;
    return before == Loan::promised ? error : cuda::success;
  }
  if (before == Loan::owed) // ending and starting a context again and again would be very slow
    keeps_lent_context = true;
  explain("this thread has chosen no device, so it gets device ", *device);
  return api.set_current(lent);
}

__attribute__((noinline)) void give_back(cuda::Context chosen, bool is_push) {
  cuda::Context below = nullptr;
  if (is_push && api.pop(&chosen) == cuda::success) {
    if (api.current(&below) == cuda::success && below == lent)
      api.set_current(nullptr);
    api.push(chosen);
  }
  loan = is_push ? Loan::owed : Loan::none;
  release_primary(api.release_primary.get(), lent_device);
  explain("this thread has chosen a context, so it gives back the unused one on device ",
          lent_device.load());
}

} // namespace

bool has_default_device() {
  const Record* record = known_record();
  return record != nullptr && record->visible_count > 0 && record->view == View::all;
}

void note_own_context() {
  if (loan == Loan::possible)
    loan = Loan::none;
}

cuda::Result set_device(cuda::Result (*real)(int), int ordinal) {
  const Loan before = loan;
  if (loan == Loan::possible || loan == Loan::promised)
    loan = Loan::none;
  const cuda::Result result = real(ordinal);
  if (result != cuda::success && loan == Loan::none) // a call that fails has chosen nothing
    loan = before;
  return result;
}

cuda::Result get_device(cuda::Result (*real)(int*), int* ordinal) {
  const bool was_in = std::exchange(is_in_get_device, true); // a tracer may call it again
  const cuda::Result result = real(ordinal);
  is_in_get_device = was_in;
  if (result != cuda::success || !may_borrow())
    return result;
  if (const std::optional<cuda::Device> device = default_device()) {
    *ordinal = *device;
    loan = loan == Loan::possible ? Loan::promised : loan;
  }
  return result;
}

// Only a runtime needs the driver's private tables.
void note_lookup(const char* name, const void* caller) {
  if (std::string_view(name) != "cuGetExportTable")
    return;
  const char* library = library_of(caller);
  for (std::atomic<const char*>& slot : static_runtimes)
    if (const char* held = nullptr; slot.compare_exchange_strong(held, library) || held == library)
      return;
}

cuda::Result supply_default_context(const void* caller) {
  check_pile_up();
  return may_borrow() && !is_in_get_device ? lend_context(caller) : cuda::success;
}

void before_work() {
  check_pile_up();
  if (loan == Loan::owed || loan == Loan::promised)
    lend_context(nullptr);
  cuda::Context context = nullptr;
  if (loan != Loan::held || (keeps_lent_context && is_used(lent_device)) ||
      api.current(&context) != cuda::success || context != lent)
    return;
  keeps_lent_context = true;
  note_use(lent_device);
}

// The program may have saved the handle that it was told, or passed it to another thread.
void before_switch(cuda::Context context) {
  if (context != nullptr && context == lent.load(std::memory_order_relaxed) && loan != Loan::held &&
      !(keeps_lent_context && is_used(lent_device)) && borrow(lent_device) == cuda::success)
    keeps_lent_context = true;
}

cuda::Result after_switch(cuda::Result result, cuda::Context context, bool is_push) {
  if (loan == Loan::held && result == cuda::success && context != nullptr && context != lent &&
      !keeps_lent_context && !has_bypassing_library())
    give_back(context, is_push);
  return result;
}

} // namespace gpubind
