#include "interpose/loader.hpp"

#include "common/chars.hpp"
#include "interpose/elf.hpp"

#include <dlfcn.h>
#include <tuple>

namespace gpubind {
namespace {

// The oldest symbol version of dlsym on each architecture, which every later glibc has too.
#if defined(__x86_64__)
constexpr const char* dlsym_version = "GLIBC_2.2.5";
#else
constexpr const char* dlsym_version = "GLIBC_2.17";
#endif

// The address of this variable also serves below as an address that is known to be in the shim.
Dlsym cached_real_dlsym = nullptr;
Dlsym cached_next_dlsym = nullptr;

// Stands in for dlsym in a process that has not loaded libdl. Such a process has only the global
// scope, and only the shim makes lookups in it. So the answer is the first definition outside the
// shim.
void* dlsym_without_libdl(void* /*handle*/, const char* name) {
  const auto owner = find_object([&](const Object& object) {
    return !object.holds(&cached_real_dlsym) && object.definition(name) != nullptr;
  });
  return owner ? owner->definition(name) : nullptr;
}

// Returns the library that the program named in the dlopen call that loaded `object`. That is
// either `object` itself or a library that depends on it, and `object` resolves its symbols in that
// library's local scope. The loop follows the dependencies upwards.
//
// Returns nothing if `object` was loaded at the program's start, which shows in a chain of
// dependents that leads to an object loaded no later than libc. It then has only the global scope,
// and calling dlopen on it could run constructors out of order.
std::optional<Object> scope_of(Object object) {
  for (;;) {
    bool after_libc = false;
    const auto dependent = find_object([&](const Object& earlier) {
      const bool found = earlier == object || earlier.needs(object);
      after_libc = after_libc || (!found && earlier.is_libc());
      return found;
    });
    if (!dependent || !after_libc)
      return std::nullopt;
    if (*dependent == object)
      return object;
    object = *dependent;
  }
}

// Looks `name` up in the loaded library at `path` and in its dependencies. Never returns one of the
// shim's own functions.
void* lookup_in(const char* path, const char* name) {
  if (path == nullptr || path == own_path())
    return nullptr;
  void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr)
    return nullptr;
  void* symbol = quiet_lookup(handle, name);
  dlclose(handle);
  return symbol != nullptr && library_of(symbol) != own_path() ? symbol : nullptr;
}

} // namespace

// Tries dlvsym first, and `libc_function` only where that fails, as under musl. `libc_function`
// needs dl_iterate_phdr, and a sanitizer that is starting calls the shim's dlsym to find that very
// function.
GPUBIND_EARLY Dlsym real_dlsym() {
  Dlsym found = __atomic_load_n(&cached_real_dlsym, __ATOMIC_RELAXED);
  if (found == nullptr) {
    void* versioned = dlvsym(RTLD_NEXT, "dlsym", dlsym_version);
    found = reinterpret_cast<Dlsym>(versioned != nullptr ? versioned : libc_function("dlsym"));
    __atomic_store_n(&cached_real_dlsym, found, __ATOMIC_RELAXED);
  }
  return found != nullptr ? found : dlsym_without_libdl;
}

GPUBIND_EARLY Dlsym next_dlsym() {
  Dlsym found = __atomic_load_n(&cached_next_dlsym, __ATOMIC_RELAXED);
  if (found == nullptr) {
    found = reinterpret_cast<Dlsym>(real_dlsym()(RTLD_NEXT, "dlsym"));
    __atomic_store_n(&cached_next_dlsym, found, __ATOMIC_RELAXED);
  }
  return found != nullptr ? found : real_dlsym();
}

bool is_in_next_dlsym(const void* address) {
  const auto owner = next_dlsym() != real_dlsym() ? object_at(reinterpret_cast<void*>(next_dlsym()))
                                                  : std::nullopt;
  return owner && !owner->is_libc() && owner->holds(address);
}

void* quiet_lookup(void* handle, const char* name) {
  void* symbol = real_dlsym()(handle, name);
  if (symbol == nullptr)
    dlerror();
  return symbol;
}

const char* library_of(const void* address) {
  const auto object = object_at(address);
  return object && !object->is_program() ? object->path() : "";
}

const char* library_named(std::string_view prefix) {
  const auto object =
      find_object([&](const Object& one) { return base_name(one.path()).starts_with(prefix); });
  return object ? object->path() : nullptr;
}

const char* own_path() {
  static constinit std::atomic<const char*> path;
  if (path == nullptr)
    path = library_of(&cached_real_dlsym);
  return path;
}

bool is_preloaded() {
  const auto first = find_object(
      [](const Object& object) { return object.holds(&cached_real_dlsym) || object.is_libc(); });
  return first && !first->is_libc();
}

void* next_definition(const char* name, const void* caller) {
  void* next = quiet_lookup(RTLD_NEXT, name);
  // If the global scope has no definition, search the caller's local scope. For cudart, search the
  // caller's own dependencies even if it has one: a process may hold two versions of cudart, and
  // each library must get the version that it was linked with.
  const bool versioned = next != nullptr && base_name(library_of(next)).starts_with("libcudart");
  auto scope = next == nullptr || versioned ? object_at(caller) : std::nullopt;
  if (scope && !versioned)
    scope = scope_of(*scope);
  void* local = scope && !scope->is_program() ? lookup_in(scope->path(), name) : nullptr;
  return local != nullptr ? local : next;
}

void keep_loaded(const void* address) {
  if (const char* path = library_of(address); *path != '\0')
    dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void* resolve_for_call(const char* name, const void* caller) {
  void* symbol = next_definition(name, caller);
  // If a library reached the hook by a tail call, `caller` points into whatever called that
  // library, whose scope may not hold the real function. So search all the loaded objects.
  if (const Backend* backend = backend_of(name); symbol == nullptr && backend != nullptr)
    find_object([&](const Object& object) {
      symbol = is_real_library(*backend, object.path()) ? object.definition(name) : nullptr;
      return symbol != nullptr;
    });
  keep_loaded(symbol);
  return symbol;
}

void* CallSites::target(const char* name, const void* caller) {
  const auto address = reinterpret_cast<uintptr_t>(caller);
  for (Library& library : std::span(libraries_).first(std::min(count_.load(), libraries_.size())))
    if (void* known = library.target.load(std::memory_order_acquire);
        known != nullptr && address >= library.start && address < library.end)
      return known;
  void* found = resolve_for_call(name, caller);
  if (const size_t index = found != nullptr ? count_++ : libraries_.size();
      index < libraries_.size()) {
    // Code that a JIT compiler has generated belongs to no library, so its entry covers only this
    // one call site.
    const auto object = object_at(caller);
    Library& library = libraries_[index];
    std::tie(library.start, library.end) =
        object ? object->segment_around(caller) : std::pair(address, address + 1);
    library.target.store(found, std::memory_order_release);
  }
  return found;
}

} // namespace gpubind
