// Questions to the dynamic loader. Never ask one while holding a lock: a library's constructor
// runs under the loader's lock, and may call a hook.
#pragma once

#include <string_view>

// For code that a sanitizer's runtime calls while it is still setting itself up.
#define GPUBIND_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

namespace gpubind {

using Dlsym = void* (*)(void*, const char*);

// The C library's dlsym.
GPUBIND_EARLY Dlsym real_dlsym();

// The path of the library that holds `address`; empty for the program itself.
const char* library_of(const void* address);
const char* own_path();

// Whether the shim was preloaded, as opposed to opened by a running program.
bool is_preloaded();

// The symbol in libcuda itself, past any interposer; null if libcuda is not loaded.
void* driver_symbol(const char* name);

// The definition that `caller` would have been bound to without the shim, or null.
void* next_definition(const char* name, const void* caller);

// The same, but looks in every CUDA library if need be, and keeps the one that it finds loaded.
void* resolve_for_call(const char* name, const void* caller);

} // namespace gpubind
