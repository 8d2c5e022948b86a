// Questions to the dynamic loader. Never ask one while holding a lock: a library's constructor
// runs under the loader's lock, and may call a hook.
#pragma once

#include "interpose/backend.hpp"

#include <array>
#include <atomic>
#include <string_view>

namespace gpubind {

using Dlsym = void* (*)(void*, const char*);

// The C library's dlsym.
GPUBIND_EARLY Dlsym real_dlsym();

// The dlsym that the program would call without the shim: another preload's, or the C library's.
GPUBIND_EARLY Dlsym next_dlsym();

// Whether that is another preload's, and the address lies in that library.
bool is_in_next_dlsym(const void* address);

// The C library's again, but it leaves no error behind for the program's dlerror.
void* quiet_lookup(void* handle, const char* name);

// The path of the library that holds `address`; empty for the program itself.
const char* library_of(const void* address);
const char* own_path();

// The path of the first loaded library whose file name begins so, or null.
const char* library_named(std::string_view prefix);

// So that a pointer into the library stays good.
void keep_loaded(const void* address);

// Whether the shim was preloaded, as opposed to opened by a running program.
bool is_preloaded();

// The definition that `caller` would have been bound to without the shim, or null.
void* next_definition(const char* name, const void* caller);

// The same, but looks in every real library of the name's back end if need be, and keeps the one
// that it finds loaded.
void* resolve_for_call(const char* name, const void* caller);

// `resolve_for_call` of one function, remembered for each library that calls it. A process may hold
// several copies of a runtime, and torch calls cudaGetDevice for every operation.
class CallSites {
public:
  void* target(const char* name, const void* caller);

private:
  struct Library {
    uintptr_t start, end;      // of its code
    std::atomic<void*> target; // written last, so that a reader who sees it sees the rest
  };
  std::array<Library, 128> libraries_{};
  std::atomic<size_t> count_{};
};

} // namespace gpubind
