#include "follow/openmp.hpp"

#include "interpose/elf.hpp"

#include <algorithm>
#include <array>

namespace gpubind {

int openmp_threads() {
  // Python packages often bring a runtime each. A runtime may load libraries when it is first
  // asked, so they are called only once the search has let go of the loader's lock.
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
