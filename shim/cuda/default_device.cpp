#include "cuda/default_device.hpp"

#include "common/cuda_driver.hpp"
#include "cuda/contexts.hpp"
#include "cuda/devices.hpp"
#include "gpu/usage.hpp"
#include "interpose/bypass.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

#include <utility>

namespace gpubind {
namespace {

using driver::api;

// The state of one thread's loan. default_device.hpp explains what a loan is.
enum class Loan : char {
  // The thread has neither asked for its device nor chosen one, so it may still get the loan.
  possible,
  // The thread gets no loan, usually because it has chosen a device itself.
  none,
  // cudaGetDevice has told the thread that it is on the rank's GPU, but it has no context yet. The
  // program may skip its cudaSetDevice because of that answer, as torch does. So the thread's work
  // must go to that GPU, whatever else happens.
  promised,
  // The thread holds a reference to the lent context.
  held,
  // The thread has pushed another context on top of the lent one, and the shim has released the
  // loan. If the thread pops that context again, it must get the loan back.
  owed,
};

// Thread-local variables use the model initial-exec, because with the other models the dynamic
// loader may allocate memory on the first access.
__attribute__((tls_model("initial-exec"))) thread_local Loan loan = Loan::possible;

// True while the real cudaGetDevice runs. Its questions to the driver must not create a context.
__attribute__((tls_model("initial-exec"))) thread_local bool is_in_get_device = false;

// The context that is lent, and its device. All the threads borrow the same one.
constinit std::atomic<cuda::Context> lent;
constinit std::atomic<cuda::Device> lent_device;

// True once the lent context must never be released, because something has been created in it or
// because the program has come back to it.
constinit std::atomic<bool> keeps_lent_context;

// The paths of the libraries that have CUDA's runtime linked in statically, as NCCL and CuPy do.
constinit std::array<std::atomic<const char*>, 64> static_runtimes{};

bool may_borrow() {
  return loan != Loan::none && loan != Loan::held && is_started();
}

// Takes a reference to the device's primary context for this thread, without making it current.
cuda::Result borrow(cuda::Device device) {
  cuda::Context context = nullptr;
  if (const cuda::Result error = retain_primary(api.retain_primary.get(), &context, device))
    return error;
  lent_device = device;
  lent = context;
  loan = Loan::held;
  return cuda::success;
}

// Returns the device that this thread's work should go to by default. Returns nothing if the thread
// has a context already, or if the rank's GPU is device 0 anyway. A thread that gets nothing at its
// first question never gets a loan, and keeps the runtime's own default.
std::optional<cuda::Device> default_device() {
  const std::optional<cuda::Device> home = own_device();
  cuda::Context context = nullptr;
  // If the process so far uses only other GPUs than the rank's, it maps ranks to GPUs in its own
  // way, and would not want a context on this one. A promise that was already made still holds.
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

// Returns whether the code at `caller` asks for the current context because it has work to do.
//
// That is always true of a shared runtime, because the shim hooks its cudaGetDevice, and the
// questions from inside that call never get here. A static runtime's cudaGetDevice cannot be
// hooked, so its questions look the same as its work. It counts as working only if the thread has
// already been promised the device, or is owed it.
bool is_about_to_work(const void* caller) {
  const char* library = library_of(caller);
  return base_name(library).starts_with("libcudart") ||
         (loan != Loan::possible && std::ranges::any_of(static_runtimes, [&](const auto& known) {
            return known == library;
          }));
}

// Makes a context on the rank's GPU current, if this thread should have one. `caller` is null if
// the thread is known to have work to do. A failure to create the context is an error only if the
// thread was promised the device; any other thread falls back to the runtime's default.
__attribute__((noinline)) cuda::Result lend_context(const void* caller) {
  const std::optional<cuda::Device> device = default_device();
  if (!device || (caller != nullptr && is_exclusive(*device) && !is_about_to_work(caller)))
    return cuda::success;
  const Loan before = loan;
  if (const cuda::Result error = borrow(*device)) {
    loan = before == Loan::possible ? Loan::none : before;
    return before == Loan::promised ? error : cuda::success;
  }
  // A program that pushes and pops contexts in a loop would otherwise make the shim end and create
  // this context each time, which is very slow.
  if (before == Loan::owed)
    keeps_lent_context = true;
  explain("this thread has chosen no device, so it gets device ", *device);
  return api.set_current(lent);
}

// Releases the loan after the thread has switched to the context `chosen`.
__attribute__((noinline)) void give_back(cuda::Context chosen, bool is_push) {
  cuda::Context below = nullptr;
  // After a push, the lent context still lies under `chosen` on the thread's stack. Take it out, so
  // that a later pop does not make a context current that has ended.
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

// The thread is choosing a device, so it must not get a loan when the runtime asks for the current
// context during the call.
cuda::Result set_device(cuda::Result (*real)(int), int ordinal) {
  const Loan before = loan;
  if (loan == Loan::possible || loan == Loan::promised)
    loan = Loan::none;
  const cuda::Result result = real(ordinal);
  if (result != cuda::success && loan == Loan::none) // a failed call has chosen no device
    loan = before;
  return result;
}

cuda::Result get_device(cuda::Result (*real)(int*), int* ordinal) {
  // Keep the old value, because a tracer may call cudaGetDevice again from inside this call.
  const bool was_in = std::exchange(is_in_get_device, true);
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

// cuGetExportTable returns the driver's private function tables, which only CUDA's runtime needs.
// So a library that looks it up has a runtime inside.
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

// A thread may switch to the lent context without holding the loan. The program may have saved the
// handle before the shim released it, or have passed it on from another thread. That handle has
// to work, so the shim takes a new reference and keeps the context for good.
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
