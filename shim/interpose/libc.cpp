// The functions that not every process has. Before glibc 2.34, dlopen is in libdl, which a program
// need not load, and only musl exports pthread_atfork. The shim's own calls land here.

#include "interpose/elf.hpp"

#include <cerrno>

namespace {

template <class Result, class... Arguments>
Result forward(const char* name, Result otherwise, Arguments... arguments) {
  auto* real = reinterpret_cast<Result (*)(Arguments...)>(gpubind::libc_function(name));
  return real != nullptr ? real(arguments...) : otherwise;
}

} // namespace

extern "C" {

void* dlopen(const char* path, int flags) noexcept {
  return forward<void*>("dlopen", nullptr, path, flags);
}

int dlclose(void* handle) noexcept {
  return forward("dlclose", 0, handle);
}

char* dlerror() noexcept {
  return forward<char*>("dlerror", nullptr);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((weak)) int __register_atfork(void (*)(), void (*)(), void (*)(), void*);

int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)()) noexcept {
  return __register_atfork != nullptr ? __register_atfork(prepare, parent, child, nullptr)
                                      : forward("pthread_atfork", ENOSYS, prepare, parent, child);
}
}
