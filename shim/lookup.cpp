// The roads to the driver that pass no linker: dlsym and cuGetProcAddress. cudart takes only
// these, so exporting cuInit alone would catch no real program.

#include "devices.hpp"
#include "hooks.hpp"
#include "loader.hpp"
#include "state.hpp"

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
  return steered ? hook.steered : hook.looked_up;
}

bool is_cuda_itself(const Hook& hook, void* symbol) {
  if (hook.when == When::runtime)
    return base_name(library_of(symbol)).starts_with("libcudart");
  return base_name(library_of(symbol)).starts_with("libcuda.so") &&
         symbol == driver_symbol(hook.name);
}

// dlsym for the name of a hook. It is jumped to, so the return address is the program's.
void* hooked_dlsym(void* handle, const char* name) {
  const void* caller = __builtin_return_address(0);
  const Hook& hook = *find_hook(name);
  void* found = real_dlsym()(handle, name);
  if (found == hook.exported) {
    // A program that asks whether CUDA is loaded must not find the shim instead. The lookup that
    // fails leaves the message for dlerror.
    found = next_definition(name, handle == RTLD_DEFAULT ? caller : nullptr);
    if (found == nullptr)
      found = real_dlsym()(RTLD_NEXT, name);
    else if (!is_cuda_itself(hook, found))
      return hook.exported;
  }
  if (found == nullptr || !is_cuda_itself(hook, found))
    return found;
  return substitute(hook, found, is_steered(caller));
}

__attribute__((noinline)) Dlsym choose_for_cuda_name(void* handle, const char* name,
                                                     const void* caller) {
  // An interposer that asks for the next definition gets just that.
  if (find_hook(name) == nullptr ||
      (handle == RTLD_NEXT && next_definition(name, caller) != nullptr))
    return real_dlsym();
  return hooked_dlsym;
}

} // namespace

cuda::Result after_lookup(cuda::Result result, const char* name, void** found, bool steered) {
  if (result != cuda::success || name == nullptr || found == nullptr || *found == nullptr)
    return result;
  // One name has several signatures, by version and by stream. The driver answers with the address
  // of an exported symbol, which tells which; a version that is newer than the shim matches none.
  for (const Hook& hook : hooks())
    if (std::string_view(hook.name).starts_with(name) && *found == driver_symbol(hook.name)) {
      *found = substitute(hook, *found, steered);
      break;
    }
  return result;
}

extern "C" __attribute__((used)) GPUBIND_EARLY Dlsym gpubind_choose_dlsym(void* handle,
                                                                          const char* name,
                                                                          const void* caller) {
  if (name == nullptr || name[0] != 'c' || name[1] != 'u')
    return real_dlsym();
  return choose_for_cuda_name(handle, name, caller);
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
