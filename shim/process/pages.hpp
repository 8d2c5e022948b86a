// Allocates memory with mmap. The shim cannot use malloc, because it starts before the program's
// allocator has initialized itself.
#pragma once

#include <span>
#include <sys/mman.h>

namespace gpubind {

// An array of `T` in an anonymous mapping, which the destructor unmaps.
template <class T>
class Pages {
public:
  // The memory is zeroed. If mmap fails, the array is empty and converts to false.
  explicit Pages(size_t count, int sharing = MAP_PRIVATE) {
    void* start =
        mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (start != MAP_FAILED)
      items_ = {static_cast<T*>(start), count};
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() {
    if (!items_.empty())
      munmap(items_.data(), items_.size_bytes());
  }

  [[nodiscard]] std::span<T> items() const { return items_; }
  explicit operator bool() const { return !items_.empty(); }

  // Gives up ownership, so that the memory stays mapped for the life of the process.
  void keep() { items_ = {}; }

private:
  std::span<T> items_;
};

} // namespace gpubind
