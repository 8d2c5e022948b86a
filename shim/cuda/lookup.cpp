// Hands out the CUDA hooks to code that finds the driver's functions with dlsym or
// cuGetProcAddress. CUDA's runtime reaches the driver only in these ways: it gets cuGetProcAddress
// from dlsym, and all the rest from cuGetProcAddress. So exporting cuInit and the others would not
// be enough to intercept a real program.

#include "cuda/default_device.hpp"
#include "cuda/hooks.hpp"
#include "gpu/choice.hpp"
#include "interpose/backend.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

#include <dlfcn.h>

namespace gpubind {
namespace {

const Hook* find_hook(std::string_view name) {
  const auto hook = std::ranges::find(hooks(), name, &Hook::name);
  return hook != hooks().end() ? &*hook : nullptr;
}

// Returns the pointer that a lookup should hand out: an entry point of the hook, or `real` if this
// caller does not need the hook.
void* substitute(const Hook& hook, void* real, bool steered) {
  if (is_disabled() || (hook.when == When::steered && !steered) ||
      (hook.when == When::defaulted && !has_default_device()) ||
      (hook.when == When::runtime && known_record() == nullptr))
    return real;
  // A hook can remember only one real function. If the process has loaded a second copy of the
  // library, lookups in that copy get no hook.
  if (void* first = nullptr; !hook.target().compare_exchange_strong(first, real) && first != real)
    return real;
  if (hook.when == When::runtime)
    keep_loaded(real);
  return steered ? hook.steered : hook.looked_up;
}

// Returns whether `function` is the driver's function `name`, or a replacement for it from a
// preloaded tool that wraps dlsym. Tools that enforce a GPU quota hand out such replacements.
bool is_driver_function(const char* name, void* function) {
  return function == driver_symbol(name) ||
         (is_in_next_dlsym(function) && function == next_definition(name, nullptr));
}

void* cuda_hook_for(const char* name, void* real, const void* caller) {
  const Hook& hook = *find_hook(name);
  if (hook.when != When::runtime && !is_driver_function(name, real))
    return real;
  return substitute(hook, real, is_steered(caller));
}

} // namespace

void* driver_symbol(const char* name) {
  static constinit std::atomic<void*> known;
  void* handle = known.load();
  if (handle == nullptr) {
    const char* path = library_named("libcuda.so");
    handle = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (handle == nullptr)
      return nullptr;
    known.store(handle); // never closed, so that pointers into libcuda stay valid
  }
  return quiet_lookup(handle, name);
}

constinit const Backend cuda_backend{
    "cu", "libcuda.so,libcudart", [](std::string_view name) { return find_hook(name) != nullptr; },
    cuda_hook_for};

cuda::Result after_lookup(cuda::Result result, const char* name, void** found, const void* caller,
                          bool steered) {
  if (result != cuda::success || name == nullptr || found == nullptr || *found == nullptr)
    return result;
  note_lookup(name, caller);
  // One name can stand for several functions with different signatures. For "cuCtxCreate", the
  // driver may return cuCtxCreate_v2 or cuCtxCreate_v4, depending on the version that the caller
  // asks for, and other names have variants for per-thread streams. The driver returns the address
  // of an exported symbol, so comparing addresses shows which variant it is. A variant that is
  // newer than the shim matches no hook, and is handed out unchanged.
  for (const Hook& hook : hooks())
    if (std::string_view(hook.name).starts_with(name) && is_driver_function(hook.name, *found)) {
      *found = substitute(hook, *found, steered);
      break;
    }
  return result;
}

} // namespace gpubind
