// Asks the dynamic loader which library holds an address, and where a function is defined.
//
// A scope is a list of libraries in which the loader searches for a symbol. The global scope holds
// the program and the libraries that it starts with. A library that is opened with dlopen also has
// a local scope, which holds that library and its dependencies.
//
// Never call these functions while holding one of the shim's locks. A library's constructor runs
// under the loader's lock and may call a hook that takes the shim's lock, so the two threads could
// deadlock.
#pragma once

#include "interpose/backend.hpp"

#include <array>
#include <atomic>
#include <string_view>

namespace gpubind {

using Dlsym = void* (*)(void*, const char*);

// Returns the C library's dlsym.
GPUBIND_EARLY Dlsym real_dlsym();

// Returns the dlsym that the program would call without the shim. That is the C library's, unless a
// library that is preloaded after the shim also wraps dlsym.
GPUBIND_EARLY Dlsym next_dlsym();

// Returns whether there is such a wrapper of dlsym, and `address` lies in its library.
bool is_in_next_dlsym(const void* address);

// Calls the C library's dlsym. If the lookup fails, it clears the error, so that the program's next
// dlerror does not report a failure of the shim's.
void* quiet_lookup(void* handle, const char* name);

// Returns the path of the library that holds `address`. Returns an empty string if the address is
// in the program itself, or in no loaded object. Each library has one such pointer, so callers may
// compare the pointers.
const char* library_of(const void* address);

// Returns the path of the shim.
const char* own_path();

// Returns the path of the first loaded library whose file name starts with `prefix`, or null.
const char* library_named(std::string_view prefix);

// Keeps the library that holds `address` loaded for the life of the process. A pointer that the
// shim has stored then stays valid after the program's dlclose.
void keep_loaded(const void* address);

// Returns true if the shim was preloaded, and false if a running program has opened it with dlopen.
bool is_preloaded();

// Returns the definition of `name` that the code at `caller` would have been bound to without the
// shim, or null. If `caller` is null, only the global scope is searched.
void* next_definition(const char* name, const void* caller);

// Finds the real function that an exported hook must call. It works like `next_definition`, but if
// that finds nothing, it searches every loaded real library of the name's back end. It keeps the
// function's library loaded.
void* resolve_for_call(const char* name, const void* caller);

// Caches the result of `resolve_for_call` for one function, separately for each library that calls
// the function. One result for all callers would be wrong, because a process may hold several
// copies of a runtime. Resolving every call would be too slow, because torch calls cudaGetDevice
// for every operation.
class CallSites {
public:
  void* target(const char* name, const void* caller);

private:
  struct Library {
    uintptr_t start, end;      // the address range of the library's code
    std::atomic<void*> target; // written last, so the range is valid once this is set
  };
  std::array<Library, 128> libraries_{};
  std::atomic<size_t> count_{};
};

} // namespace gpubind
