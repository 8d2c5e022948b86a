#include "follow/openmp.hpp"

#include "interpose/elf.hpp"

#include <algorithm>
#include <array>

namespace gpubind {

int openmp_threads() {
  // Python packages often bring their own OpenMP runtime, so a process may have several. Collect
  // their functions first, and call them after the search has released the loader's lock, because a
  // runtime may load more libraries on its first call.
  std::array<void*, 16> functions{};
  size_t count = 0;
  find_object([&](const Object& object) {
    if (void* function = object.definition("omp_get_max_threads"))
      functions[count++] = function;
    return count == functions.size();
  });
  int most = 0;
  for (void* function : std::span(functions).first(count))
    most = std::max(most, reinterpret_cast<int (*)()>(function)());
  return most;
}

} // namespace gpubind
