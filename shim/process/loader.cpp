#include "process/loader.hpp"

#include "base/chars.hpp"

#include <atomic>
#include <dlfcn.h>
#include <link.h>

namespace gpubind {
namespace {

#if defined(__x86_64__)
constexpr const char* dlsym_version = "GLIBC_2.2.5";
#else
constexpr const char* dlsym_version = "GLIBC_2.17";
#endif

Dlsym libc_dlsym = nullptr;
std::atomic<void*> driver_handle;

// The path of the first loaded object for which `matches` holds, or null.
template <class Matches>
const char* find_library(Matches matches) {
  struct Search {
    Matches& matches;
    const char* found;
  } search{matches, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        Search& state = *static_cast<Search*>(data);
        if (state.matches(*info))
          state.found = info->dlpi_name;
        return state.found != nullptr ? 1 : 0;
      },
      &search);
  return search.found;
}

const char* library_named(std::string_view prefix) {
  return find_library(
      [&](const dl_phdr_info& info) { return base_name(info.dlpi_name).starts_with(prefix); });
}

// A lookup that leaves no error behind for the program's dlerror.
void* quiet_lookup(void* handle, const char* name) {
  void* symbol = real_dlsym()(handle, name);
  if (symbol == nullptr)
    dlerror();
  return symbol;
}

// In a loaded library and those that it needs.
void* lookup_in(const char* path, const char* name) {
  if (path == nullptr || *path == '\0' || path == own_path())
    return nullptr;
  void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr)
    return nullptr;
  void* symbol = quiet_lookup(handle, name);
  dlclose(handle);
  return symbol != nullptr && library_of(symbol) != own_path() ? symbol : nullptr;
}

} // namespace

GPUBIND_EARLY Dlsym real_dlsym() {
  Dlsym found = __atomic_load_n(&libc_dlsym, __ATOMIC_RELAXED);
  if (found == nullptr) {
    found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", dlsym_version));
    __atomic_store_n(&libc_dlsym, found, __ATOMIC_RELAXED);
  }
  return found;
}

const char* library_of(const void* address) {
  const char* path =
      find_library([at = reinterpret_cast<uintptr_t>(address)](const dl_phdr_info& info) {
        return std::ranges::any_of(std::span(info.dlpi_phdr, info.dlpi_phnum),
                                   [&](const auto& segment) {
                                     return segment.p_type == PT_LOAD &&
                                            at - info.dlpi_addr - segment.p_vaddr < segment.p_memsz;
                                   });
      });
  return path != nullptr ? path : "";
}

const char* own_path() {
  return library_of(&libc_dlsym);
}

bool is_preloaded() {
  const char* own = own_path();
  return own == find_library([&](const dl_phdr_info& info) {
           return info.dlpi_name == own || base_name(info.dlpi_name).starts_with("libc.so");
         });
}

void* driver_symbol(const char* name) {
  void* handle = driver_handle.load();
  if (handle == nullptr) {
    const char* path = library_named("libcuda.so");
    handle = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (handle == nullptr)
      return nullptr;
    driver_handle.store(handle); // never closed, so the pointers into it stay good
  }
  return quiet_lookup(handle, name);
}

void* next_definition(const char* name, const void* caller) {
  void* next = quiet_lookup(RTLD_NEXT, name);
  // A process may hold two versions of cudart, and each library must get its own.
  if (next != nullptr && !base_name(library_of(next)).starts_with("libcudart"))
    return next;
  void* local = lookup_in(library_of(caller), name);
  return local != nullptr ? local : next;
}

void* resolve_for_call(const char* name, const void* caller) {
  void* symbol = next_definition(name, caller);
  // After a tail call, the return address lies outside the library that has the dependency.
  if (symbol == nullptr)
    symbol = driver_symbol(name);
  if (symbol == nullptr)
    symbol = lookup_in(library_named("libcudart"), name);
  if (symbol != nullptr)
    dlopen(library_of(symbol), RTLD_LAZY | RTLD_NOLOAD);
  return symbol;
}

} // namespace gpubind
