// The shim's own copies of the string functions that it calls, or that the compiler may call on its
// behalf. libc.cpp explains why the shim must not import them. They cannot be forwarded to the C
// library like the functions there, because the search for the C library already needs them.

#include <cstddef>

namespace {

using Byte = unsigned char;

// An optimizing compiler recognizes a loop that does the work of `strlen`, say, and replaces it by
// a call to `strlen`. In this file the function would then call itself for ever. An empty asm
// statement in the loop prevents that.
void keep_loop() {
  asm volatile("");
}

} // namespace

extern "C" {

__attribute__((used)) void* memchr(const void* start, int wanted, size_t size) noexcept {
  for (const auto* byte = static_cast<const Byte*>(start); size > 0; --size, ++byte, keep_loop())
    if (*byte == static_cast<Byte>(wanted))
      return const_cast<Byte*>(byte);
  return nullptr;
}

__attribute__((used)) int memcmp(const void* one, const void* other, size_t size) noexcept {
  const auto* a = static_cast<const Byte*>(one);
  const auto* b = static_cast<const Byte*>(other);
  for (size_t at = 0; at < size; ++at, keep_loop())
    if (a[at] != b[at])
      return a[at] - b[at];
  return 0;
}

__attribute__((used)) int bcmp(const void* one, const void* other, size_t size) noexcept {
  return memcmp(one, other, size);
}

__attribute__((used)) void* memmove(void* target, const void* source, size_t size) noexcept {
  auto* to = static_cast<Byte*>(target);
  const auto* from = static_cast<const Byte*>(source);
  for (size_t done = 0; done < size; ++done, keep_loop()) {
    const size_t at = to < from ? done : size - 1 - done;
    to[at] = from[at];
  }
  return target;
}

__attribute__((used)) void* memcpy(void* target, const void* source, size_t size) noexcept
    __attribute__((alias("memmove")));

__attribute__((used)) void* memset(void* target, int value, size_t size) noexcept {
  for (size_t at = 0; at < size; ++at, keep_loop())
    static_cast<Byte*>(target)[at] = static_cast<Byte>(value);
  return target;
}

__attribute__((used)) size_t strlen(const char* text) noexcept {
  size_t size = 0;
  for (; text[size] != '\0'; keep_loop())
    ++size;
  return size;
}
}
