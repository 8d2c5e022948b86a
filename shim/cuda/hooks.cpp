// Generates the CUDA hooks from the table in hook_list.hpp. Each hook has three entry points with
// the same body:
// - `linked` is the exported symbol, for code that is linked to libcuda or cudart.
// - `looked_up` is handed out by dlsym and cuGetProcAddress.
// - `steered` is handed out in the same way, to a library that --steer lists.

#include "cuda/hooks.hpp"

#include "cuda/contexts.hpp"
#include "cuda/copies.hpp"
#include "cuda/default_device.hpp"
#include "cuda/devices.hpp"
#include "cuda/hook_list.hpp"
#include "cuda/peers.hpp"
#include "gpu/choice.hpp"
#include "interpose/loader.hpp"

#include <array>

namespace gpubind {
namespace {

using namespace cuda;

#define GPUBIND_ID(symbol, ...) symbol,
enum class Id : size_t { GPUBIND_HOOKS(GPUBIND_ID) count };

enum class EntryPoint { linked, looked_up, steered };

// The real function of each hook, once for the exported entry point and once for the other two.
// They must be separate. The exported hook may call another preloaded tool, and that tool may get
// the driver's function from dlsym, which gives it the looked-up hook. If that hook also called the
// tool, the two would recurse for ever.
std::array<std::atomic<void*>, static_cast<size_t>(Id::count)> next_definitions;
std::array<std::atomic<void*>, static_cast<size_t>(Id::count)> looked_up_targets;

// Finds the real function for an exported hook. A function of the driver is found once for the
// whole process. One of the runtime is found for each calling library, because a process may hold
// several copies of cudart.
__attribute__((noinline)) void* resolve_linked(size_t index, const void* caller) {
  const Hook& hook = hooks()[index];
  static constinit CallSites set_device_sites;
  static constinit CallSites get_device_sites;
  if (hook.when == When::runtime)
    return (static_cast<Id>(index) == Id::cudaSetDevice ? set_device_sites : get_device_sites)
        .target(hook.name, caller);
  return next_definitions[index] = resolve_for_call(hook.name, caller);
}

// The object `call` in the body of a hook. It calls the real function that belongs to this entry
// point. `per_thread` is true for the _ptds and _ptsz variants of a function.
template <class Function, EntryPoint entry, bool per_thread>
class Call {
public:
  Call(Id id, const void* caller) : caller_(caller) {
    const auto index = static_cast<size_t>(id);
    auto& slot = entry == EntryPoint::linked ? next_definitions[index] : looked_up_targets[index];
    void* target = slot.load(std::memory_order_acquire);
    if (entry == EntryPoint::linked && target == nullptr)
      target = resolve_linked(index, caller);
    real_ = reinterpret_cast<Function*>(target);
  }

  [[nodiscard]] Function* real() const { return real_; }

  template <class... Arguments>
  Result operator()(Arguments... arguments) const {
    return real_(arguments...);
  }

  // Calls a real function that asks for the current context or device. Before that, it lends the
  // thread a context on the rank's GPU if the thread should have one.
  template <class... Arguments>
  [[nodiscard]] Result with_default_context(Arguments... arguments) const {
    const Result error = supply_default_context(caller_);
    return error != success ? error : real_(arguments...);
  }

  [[nodiscard]] const void* caller() const { return caller_; }

  // An exported hook serves every library, so it must check the caller on each call. For the other
  // entry points, the lookup has already decided.
  [[nodiscard]] bool steered() const {
    return entry == EntryPoint::steered || (entry == EntryPoint::linked && is_steered(caller_));
  }

  // Returns the device that the caller gets when it names `device`.
  [[nodiscard]] Device own(Device device) const {
    return steered() ? steer(device, caller_) : device;
  }

  // Applies `own` to a device that the real function has returned, and passes `result` on.
  Result own_result(Result result, Device* device) const {
    if (result == success)
      *device = own(*device);
    return result;
  }

  // Returns a handle that names the caller's stream in any driver call. In a per-thread variant the
  // null stream means the thread's default stream, so that becomes CU_STREAM_PER_THREAD.
  [[nodiscard]] Stream stream(Stream given = nullptr) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the API defines this handle as a number
    return per_thread && given == nullptr ? reinterpret_cast<Stream>(per_thread_stream) : given;
  }

private:
  Function* real_;
  const void* caller_;
};

// cuCtxCreate also pushes the new context onto the thread's stack, so it counts as a switch too.
Result after_new_context(Result result, const Context* out, Device device) {
  if (after_create(result, out) == success)
    after_switch(result, *out, true);
  return after_context(result, device);
}

Result after_free(Result result) {
  forget_owners();
  return result;
}

constexpr bool is_per_thread(std::string_view symbol) {
  return symbol.ends_with("_ptds") || symbol.ends_with("_ptsz");
}

} // namespace

// If there is no real function, CUDA is not loaded, and the program has reached the shim's export
// through a weak reference. The hook then reports that there is no device.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUBIND_BODY(symbol, entry, parameters, ...)                                               \
  {                                                                                                \
    const Call<Result parameters, entry, is_per_thread(#symbol)> call(                             \
        Id::symbol, __builtin_return_address(0));                                                  \
    return call.real() != nullptr ? (__VA_ARGS__) : no_device;                                     \
  }

// Defines the entry points of one hook. The template `SYMBOL_found` gives the two that lookups hand
// out, and `gpubind_SYMBOL` is exported under the function's real name.
// clang-format off
#define GPUBIND_DEFINE(symbol, when, parameters, ...) \
  template <EntryPoint entry> \
  static Result symbol##_found parameters GPUBIND_BODY(symbol, entry, parameters, __VA_ARGS__) \
  extern "C" __attribute__((used)) Result gpubind_##symbol parameters \
    GPUBIND_BODY(symbol, EntryPoint::linked, parameters, __VA_ARGS__) \
  GPUBIND_EXPORT_AS(symbol, gpubind_##symbol)
// clang-format on

GPUBIND_HOOKS(GPUBIND_DEFINE)

#define GPUBIND_ROW(symbol, when, ...)                                                             \
  {#symbol, When::when, reinterpret_cast<void*>(symbol##_found<EntryPoint::looked_up>),            \
   reinterpret_cast<void*>(symbol##_found<EntryPoint::steered>)},
// NOLINTEND(bugprone-macro-parentheses)

static const std::array<Hook, static_cast<size_t>(Id::count)> table{{GPUBIND_HOOKS(GPUBIND_ROW)}};

std::span<const Hook> hooks() {
  return table;
}

std::atomic<void*>& Hook::target() const {
  return looked_up_targets[this - table.data()];
}

} // namespace gpubind
