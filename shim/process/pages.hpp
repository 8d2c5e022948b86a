// Memory straight from the kernel. The shim starts before the program's allocator has.
#pragma once

#include <span>
#include <sys/mman.h>

namespace gpubind {

template <class T>
class Pages {
public:
  // Zeroed; empty if the kernel refuses.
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

  // For the life of the process.
  void keep() { items_ = {}; }

private:
  std::span<T> items_;
};

} // namespace gpubind
