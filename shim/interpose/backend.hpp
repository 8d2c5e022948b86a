// How a back end (CUDA, HIP, EGL, Vulkan) plugs into the shim.
//
// A program reaches a library's function by linking or by dlsym. For the first, a back end exports
// a function of the same name, which goes on to `resolve_for_call`. For the second, it fills in a
// `Backend`.
#pragma once

#include <string_view>

#define GPUBIND_EXPORT extern "C" __attribute__((visibility("default")))

// For code that a sanitizer's runtime calls while it is still setting itself up.
#define GPUBIND_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

// Exports `function` as `name`, with no size. A program that has a variable of that name from one
// of its libraries gets a copy of the first definition's bytes, and these must be none.
#if defined(__x86_64__)
#define GPUBIND_JUMP "endbr64; jmp "
#else
#define GPUBIND_JUMP "hint 34; b "
#endif
#define GPUBIND_EXPORT_AS(name, function)                                                          \
  asm(".pushsection .text; .p2align 3; .globl " #name "; .type " #name ", %function; " #name       \
      ": " GPUBIND_JUMP #function "; .popsection");

namespace gpubind {

struct Backend {
  // How all its names begin. Every dlsym in the process is compared with this.
  const char* prefix;

  // How the file names of the real libraries begin, separated by commas.
  const char* libraries;

  // Whether the back end exports `name`, or has a hook to offer for it.
  bool (*has_hook)(std::string_view name);

  // dlsym has found `real` in one of `libraries`, for the code at `caller`. Returns what that code
  // gets: a hook that goes on to `real`, or `real` itself. Not called under GPUBIND_DISABLE.
  void* (*hook_for)(const char* name, void* real, const void* caller);
};

extern const Backend cuda_backend;
extern const Backend hip_backend;
extern const Backend egl_backend;
extern const Backend vulkan_backend;

// The back end whose prefix the name has, or null.
GPUBIND_EARLY const Backend* backend_of(const char* name);

bool is_real_library(const Backend& backend, std::string_view path);

// Whether a definition is the real function, or that of a preloaded tool which goes on to it.
bool is_worth_hooking(const Backend& backend, const void* definition);

} // namespace gpubind
