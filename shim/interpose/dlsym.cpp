// The dlsym wrapper. It offers the names that a back end hooks to that back end, and leaves every
// other lookup exactly as it is.

#include "interpose/backend.hpp"
#include "interpose/loader.hpp"
#include "interpose/neighbours.hpp"
#include "process/state.hpp"

#include <dlfcn.h>

namespace gpubind {
namespace {

bool is_in_real_library(const Backend& backend, void* symbol) {
  return is_real_library(backend, library_of(symbol));
}

// A preload that wraps dlsym too may take the shim's for the real one, and so come back here.
__attribute__((tls_model("initial-exec"))) thread_local bool inside_next_dlsym = false;

void* call_next_dlsym(void* handle, const char* name, const void* caller) {
  if (handle == RTLD_NEXT || is_in_next_dlsym(caller))
    return real_dlsym()(handle, name);
  inside_next_dlsym = true;
  void* found = next_dlsym()(handle, name);
  inside_next_dlsym = false;
  return found;
}

// dlsym for any other name, if there is such a preload. It cannot see the caller's own scope.
void* chained_dlsym(void* handle, const char* name) {
  const void* caller = __builtin_return_address(0);
  void* found = call_next_dlsym(handle, name, caller);
  if (found != nullptr || handle != RTLD_DEFAULT)
    return found;
  found = next_definition(name, caller);
  return found != nullptr ? found : real_dlsym()(handle, name); // which leaves dlerror's message
}

GPUBIND_EARLY Dlsym dlsym_for_unhooked_name(void* handle) {
  return handle == RTLD_NEXT || next_dlsym() == real_dlsym() || inside_next_dlsym ? real_dlsym()
                                                                                  : chained_dlsym;
}

// dlsym for the name of a hook. It is jumped to, so the return address is the program's.
void* hooked_dlsym(void* handle, const char* name) {
  const void* caller = __builtin_return_address(0);
  const Backend& backend = *backend_of(name);
  void* found = call_next_dlsym(handle, name, caller);
  // RTLD_DEFAULT includes the caller's own scope, which the shim's lookup has not seen.
  if (found != nullptr ? library_of(found) == own_path() : handle == RTLD_DEFAULT) {
    // A program that asks whether a library is loaded must not find the shim instead. The lookup
    // that fails leaves the message for dlerror.
    void* next = next_definition(name, handle == RTLD_DEFAULT ? caller : nullptr);
    if (next != nullptr && found != nullptr && !is_in_real_library(backend, next) &&
        is_worth_hooking(backend, next) && !must_bypass_shim(caller))
      return found;
    found = next != nullptr ? next : real_dlsym()(RTLD_NEXT, name);
  }
  if (found == nullptr || is_disabled() ||
      !(is_in_real_library(backend, found) || is_in_next_dlsym(found)) || must_bypass_shim(caller))
    return found;
  return backend.hook_for(name, found, caller);
}

__attribute__((noinline)) Dlsym choose_for_backend(const Backend& backend, void* handle,
                                                   const char* name, const void* caller) {
  // An interposer that asks for the next definition gets just that.
  if (!backend.has_hook(name) || inside_next_dlsym ||
      (handle == RTLD_NEXT && next_definition(name, caller) != nullptr))
    return dlsym_for_unhooked_name(handle);
  return hooked_dlsym;
}

} // namespace

extern "C" __attribute__((used)) GPUBIND_EARLY Dlsym gpubind_choose_dlsym(void* handle,
                                                                          const char* name,
                                                                          const void* caller) {
  const Backend* backend = name != nullptr ? backend_of(name) : nullptr;
  return backend != nullptr ? choose_for_backend(*backend, handle, name, caller)
                            : dlsym_for_unhooked_name(handle);
}

} // namespace gpubind

// glibc decides what RTLD_NEXT and RTLD_DEFAULT mean by dlsym's return address. A wrapper that
// calls it would answer for the shim, not for the caller; this one jumps to it.
// clang-format off
asm(".pushsection .text\n"
    ".globl dlsym\n"
    ".type dlsym, %function\n"
    ".p2align 4\n"
    "dlsym:\n"
    ".cfi_startproc\n"
#if defined(__x86_64__)
    "  endbr64\n"
    "  mov (%rsp), %rdx\n"
    "  sub $24, %rsp\n"
    "  .cfi_adjust_cfa_offset 24\n"
    "  mov %rdi, (%rsp)\n"
    "  mov %rsi, 8(%rsp)\n"
    "  call gpubind_choose_dlsym\n"
    "  mov (%rsp), %rdi\n"
    "  mov 8(%rsp), %rsi\n"
    "  add $24, %rsp\n"
    "  .cfi_adjust_cfa_offset -24\n"
    "  jmp *%rax\n"
#elif defined(__aarch64__)
    "  hint 34\n" // bti c
    "  mov x2, x30\n"
    "  stp x29, x30, [sp, -32]!\n"
    "  .cfi_adjust_cfa_offset 32\n"
    "  .cfi_rel_offset x29, 0\n"
    "  .cfi_rel_offset x30, 8\n"
    "  stp x0, x1, [sp, 16]\n"
    "  bl gpubind_choose_dlsym\n"
    "  mov x16, x0\n"
    "  ldp x0, x1, [sp, 16]\n"
    "  ldp x29, x30, [sp], 32\n"
    "  .cfi_adjust_cfa_offset -32\n"
    "  .cfi_restore x29\n"
    "  .cfi_restore x30\n"
    "  br x16\n"
#else
#error "the shim's dlsym exists for x86-64 and aarch64 only"
#endif
    ".cfi_endproc\n"
    ".size dlsym, . - dlsym\n"
    ".popsection\n");
// clang-format on
