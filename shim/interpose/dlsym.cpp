// The shim's replacement for dlsym. If a program looks up a function that a back end hooks, that
// back end may hand out its hook. Every other lookup must give the same result as without the shim.
//
// The exported `dlsym` is the assembly stub at the end of this file. It asks `gpubind_choose_dlsym`
// which of three functions should do the lookup, and jumps to that function:
// - `hooked_dlsym`, for the name of a hooked function;
// - `chained_dlsym`, for any other name if a library that is preloaded after the shim also wraps
//   dlsym, as tools for GPU quotas do;
// - the C library's dlsym, in all other cases.

#include "interpose/backend.hpp"
#include "interpose/bypass.hpp"
#include "interpose/loader.hpp"
#include "process/state.hpp"

#include <dlfcn.h>

namespace gpubind {
namespace {

bool is_in_real_library(const Backend& backend, void* symbol) {
  return is_real_library(backend, library_of(symbol));
}

// True while this thread is inside a call to `next_dlsym()`. Another wrapper of dlsym may take the
// shim's dlsym for the real one and call it. Without this flag, the two would recurse for ever.
__attribute__((tls_model("initial-exec"))) thread_local bool inside_next_dlsym = false;

// Does the lookup with the dlsym that the program would have called without the shim. Two kinds of
// lookup skip another preloaded wrapper and go to the C library: those with RTLD_NEXT, and those
// that the wrapper makes itself.
void* call_next_dlsym(void* handle, const char* name, const void* caller) {
  if (handle == RTLD_NEXT || is_in_next_dlsym(caller))
    return real_dlsym()(handle, name);
  inside_next_dlsym = true;
  void* found = next_dlsym()(handle, name);
  inside_next_dlsym = false;
  return found;
}

// Passes the lookup of an unhooked name on to another preloaded wrapper of dlsym.
//
// For RTLD_DEFAULT, the C library would also search the caller's local scope, which holds the
// libraries that were opened together with the caller. It cannot do so here, because the call
// reaches it from the wrapper. So if the wrapper finds nothing, this function searches that scope.
void* chained_dlsym(void* handle, const char* name) {
  const void* caller = __builtin_return_address(0);
  void* found = call_next_dlsym(handle, name, caller);
  if (found != nullptr || handle != RTLD_DEFAULT)
    return found;
  found = next_definition(name, caller);
  // If that fails too, repeat the lookup so that dlerror has a message for the program.
  return found != nullptr ? found : real_dlsym()(handle, name);
}

// Chooses the function for a lookup that no back end takes part in.
GPUBIND_EARLY Dlsym dlsym_for_unhooked_name(void* handle) {
  return handle == RTLD_NEXT || next_dlsym() == real_dlsym() || inside_next_dlsym ? real_dlsym()
                                                                                  : chained_dlsym;
}

// Looks up the name of a hooked function. The stub jumps here, so the return address still points
// into the code that called dlsym.
void* hooked_dlsym(void* handle, const char* name) {
  const void* caller = __builtin_return_address(0);
  const Backend& backend = *backend_of(name);
  void* found = call_next_dlsym(handle, name, caller);
  // Two results need a second look. The lookup may have found the shim's own export. Or a lookup
  // with RTLD_DEFAULT may have found nothing because it was made from the shim, and so did not
  // search the caller's local scope.
  if (found != nullptr ? library_of(found) == own_path() : handle == RTLD_DEFAULT) {
    // Find what the caller would have got without the shim. For example, a program that looks up
    // cuInit to learn whether CUDA is loaded must not find the shim's export instead.
    void* next = next_definition(name, handle == RTLD_DEFAULT ? caller : nullptr);
    // If a preloaded tool defines the function, keep the shim's export, which calls that tool.
    if (next != nullptr && found != nullptr && !is_in_real_library(backend, next) &&
        is_worth_hooking(backend, next) && !must_bypass_shim(caller))
      return found;
    // If there is no definition, make a lookup that fails, so that dlerror has a message.
    found = next != nullptr ? next : real_dlsym()(RTLD_NEXT, name);
  }
  if (found == nullptr || is_disabled() ||
      !(is_in_real_library(backend, found) || is_in_next_dlsym(found)) || must_bypass_shim(caller))
    return found;
  return backend.hook_for(name, found, caller);
}

// Chooses the function for a name that has the prefix of `backend`.
__attribute__((noinline)) Dlsym choose_for_backend(const Backend& backend, void* handle,
                                                   const char* name, const void* caller) {
  // An interposer that asks with RTLD_NEXT for the definition after its own gets the C library's
  // answer. If there is no real definition, `hooked_dlsym` takes over, so that the shim's export is
  // not mistaken for one.
  if (!backend.has_hook(name) || inside_next_dlsym ||
      (handle == RTLD_NEXT && next_definition(name, caller) != nullptr))
    return dlsym_for_unhooked_name(handle);
  return hooked_dlsym;
}

} // namespace

// Called by the stub below with dlsym's arguments and its return address. Returns the function that
// the stub must jump to.
extern "C" __attribute__((used)) GPUBIND_EARLY Dlsym gpubind_choose_dlsym(void* handle,
                                                                          const char* name,
                                                                          const void* caller) {
  const Backend* backend = name != nullptr ? backend_of(name) : nullptr;
  return backend != nullptr ? choose_for_backend(*backend, handle, name, caller)
                            : dlsym_for_unhooked_name(handle);
}

} // namespace gpubind

// The exported dlsym.
//
// glibc uses dlsym's return address to tell which library is asking. RTLD_NEXT means "search the
// libraries after that one", and RTLD_DEFAULT includes that library's local scope. If an ordinary
// wrapper called glibc's dlsym, every lookup would seem to come from the shim. Another preloaded
// library that asked for the next `malloc`, say, could then get its own and recurse for ever.
//
// So this stub jumps to the chosen function, which leaves the caller's return address in place. It
// saves dlsym's two arguments, calls `gpubind_choose_dlsym` with the return address as a third
// argument, restores the arguments and the stack, and jumps. C++ cannot guarantee such a tail call.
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
