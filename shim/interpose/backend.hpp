// The interface between the shim and its back ends. A back end holds the hooks for one API: CUDA,
// HIP, EGL or Vulkan. A hook is a function of the shim that the program calls in place of the
// library's real function.
//
// A program can reach a library's function in two ways, and a back end must cover both. For a
// program that is linked to the library, the back end exports a function of the same name, which
// finds the real function with `resolve_for_call`. For a program that uses dlsym, the back end
// fills in a `Backend`, which the shim's dlsym consults.
#pragma once

#include <string_view>

#define GPUBIND_EXPORT extern "C" __attribute__((visibility("default")))

// Marks a function that may run while a sanitizer's runtime is still setting itself up, as happens
// when that runtime calls dlsym. Instrumented code cannot run that early, so the compiler must
// leave such a function alone.
#define GPUBIND_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

// GPUBIND_EXPORT_AS exports the symbol `name` as a stub that jumps to `function`. The stub is
// written in assembly so that the symbol has the size 0.
//
// The size matters if a program uses a variable of the same name from one of its libraries, such as
// a function pointer called `cuInit`. The dynamic loader initializes the program's copy of that
// variable from the first definition of the name, which is the shim's (a copy relocation). With the
// size 0, it copies none of the shim's machine code into the variable.
//
// `endbr64` and `hint 34` (`bti c`) mark the stub as a valid target for an indirect branch.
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
  // The prefix of all the API's function names, such as "cu". The name in every dlsym call of the
  // process is compared with it.
  const char* prefix;

  // The prefixes of the real libraries' file names, separated by commas.
  const char* libraries;

  // Returns whether the back end hooks the function `name`, as an export or only for lookups.
  bool (*has_hook)(std::string_view name);

  // Called when the code at `caller` has looked up `name` with dlsym, and the lookup has found
  // `real` in one of `libraries` or in a preloaded tool that wraps dlsym. Returns the pointer that
  // the caller gets: either a hook that calls `real`, or `real` itself. It is not called under
  // GPUBIND_DISABLE.
  void* (*hook_for)(const char* name, void* real, const void* caller);
};

extern const Backend cuda_backend;
extern const Backend hip_backend;
extern const Backend egl_backend;
extern const Backend vulkan_backend;

// Returns the back end whose prefix `name` starts with, or null if there is none.
GPUBIND_EARLY const Backend* backend_of(const char* name);

// Returns whether the file at `path` is one of the back end's `libraries`.
bool is_real_library(const Backend& backend, std::string_view path);

// Returns whether the function at `definition` belongs to a real library of the back end, or to a
// library in LD_PRELOAD, which is taken for a tool that passes the call on. Any other definition
// only happens to have the same name.
bool is_worth_hooking(const Backend& backend, const void* definition);

} // namespace gpubind
