// The roads to the driver that pass no linker: dlsym and cuGetProcAddress. cudart takes only
// these, so exporting cuInit alone would catch no real program.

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

// What to hand out in place of `real`.
void* substitute(const Hook& hook, void* real, bool steered) {
  if (is_disabled() || (hook.when == When::steered && !steered) ||
      (hook.when == When::defaulted && !has_default_device()) ||
      (hook.when == When::runtime && known_record() == nullptr))
    return real;
  // A hook has one target, so a second copy of the library goes unhooked.
  if (void* first = nullptr; !hook.target().compare_exchange_strong(first, real) && first != real)
    return real;
  if (hook.when == When::runtime)
    keep_loaded(real);
  return steered ? hook.steered : hook.looked_up;
}

// A tool that wraps dlsym, such as one that keeps a GPU quota, hands out functions of its own.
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
    known.store(handle); // never closed, so the pointers into it stay good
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
  // One name has several signatures, by version and by stream. The driver answers with the address
  // of an exported symbol, which tells which; a version that is newer than the shim matches none.
  for (const Hook& hook : hooks())
    if (std::string_view(hook.name).starts_with(name) && is_driver_function(hook.name, *found)) {
      *found = substitute(hook, *found, steered);
      break;
    }
  return result;
}

} // namespace gpubind
