// The HIP back end. It folds hipSetDevice(local rank) onto the GPU that a rank sees.

#include "gpu/choice.hpp"
#include "interpose/elf.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

using SetDevice = int (*)(int);
using GetCount = int (*)(int*);

constexpr int no_device = 100;

constinit std::atomic<void*> looked_up_target;

// It asks first, because a call that fails would leave its error for hipGetLastError.
int count_devices(void* set_device, const void* caller) {
  constexpr const char* name = "hipGetDeviceCount";
  const auto library = object_at(set_device);
  void* function = library ? library->definition(name) : nullptr;
  if (function == nullptr) // a preloaded tool stands before the runtime
    function = resolve_for_call(name, caller);
  int count = 0;
  return function != nullptr && reinterpret_cast<GetCount>(function)(&count) == 0 ? count : 0;
}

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

// A hook has one target, so a second copy of the runtime goes unhooked.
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

extern "C" __attribute__((used)) int gpubind_hip_set_device(int ordinal) {
  static constinit CallSites sites;
  const void* caller = __builtin_return_address(0);
  return set_device(sites.target("hipSetDevice", caller), ordinal, caller);
}
GPUBIND_EXPORT_AS(hipSetDevice, gpubind_hip_set_device)

} // namespace gpubind
