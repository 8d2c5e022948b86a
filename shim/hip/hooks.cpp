// The HIP back end, which hooks only hipSetDevice. If a rank passes its local rank as the device
// number, the hook folds that number onto a GPU that the rank sees (see gpu/choice.hpp).

#include "gpu/choice.hpp"
#include "interpose/elf.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

using SetDevice = int (*)(int);
using GetCount = int (*)(int*);

constexpr int no_device = 100; // hipErrorNoDevice

// The real hipSetDevice for callers that got the hook from dlsym.
constinit std::atomic<void*> looked_up_target;

// Asks the runtime that holds `set_device` how many devices it sees, and returns 0 on failure. The
// hook cannot simply try the program's ordinal first, because a failed hipSetDevice would leave an
// error behind for the program's hipGetLastError.
int count_devices(void* set_device, const void* caller) {
  constexpr const char* name = "hipGetDeviceCount";
  const auto library = object_at(set_device);
  void* function = library ? library->definition(name) : nullptr;
  if (function == nullptr) // `set_device` belongs to a preloaded tool, not to the runtime
    function = resolve_for_call(name, caller);
  int count = 0;
  return function != nullptr && reinterpret_cast<GetCount>(function)(&count) == 0 ? count : 0;
}

// Returns the ordinal to pass to the real hipSetDevice.
int fold(const Record& record, int ordinal, void* set_device, const void* caller) {
  static constinit std::atomic<int> known_count;
  const bool own = means_own_gpu(record, ordinal);
  if (!may_mean_rank(record, ordinal))
    return ordinal;
  if (known_count == 0)
    known_count = count_devices(set_device, caller);
  const int count = known_count;
  if (count < 1) {
    explain("hipSetDevice(", ordinal, ") stays as it is: HIP sees no device");
    return ordinal;
  }
  // Device 0 is known to be the rank's GPU only if HIP sees as many devices as were planned.
  return own && count == record.hip_count ? 0 : fold_onto(ordinal, count);
}

int set_device(void* real, int ordinal, const void* caller) {
  if (real == nullptr)
    return no_device;
  if (const Record* record = known_record(); record != nullptr && record->hip_count > 0)
    ordinal = fold(*record, ordinal, real, caller);
  return reinterpret_cast<SetDevice>(real)(ordinal);
}

int looked_up_set_device(int ordinal) {
  return set_device(looked_up_target, ordinal, nullptr);
}

// The hook can remember only one real function. If the process looks up hipSetDevice in a second
// copy of the runtime, it gets that copy's function without a hook.
void* hip_hook_for(const char* /*name*/, void* real, const void* /*caller*/) {
  void* first = nullptr;
  if (known_record() == nullptr ||
      (!looked_up_target.compare_exchange_strong(first, real) && first != real))
    return real;
  keep_loaded(real);
  return reinterpret_cast<void*>(looked_up_set_device);
}

} // namespace

constinit const Backend hip_backend{"hip", "libamdhip64",
                                    [](std::string_view name) { return name == "hipSetDevice"; },
                                    hip_hook_for};

// The hook for programs that are linked to HIP.
extern "C" __attribute__((used)) int gpubind_hip_set_device(int ordinal) {
  static constinit CallSites sites;
  const void* caller = __builtin_return_address(0);
  return set_device(sites.target("hipSetDevice", caller), ordinal, caller);
}
GPUBIND_EXPORT_AS(hipSetDevice, gpubind_hip_set_device)

} // namespace gpubind
