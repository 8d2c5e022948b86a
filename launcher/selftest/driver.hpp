// The CUDA driver as the probe calls it: by the roads that real programs take.
#pragma once

#include "os/library.hpp"
#include "planner/error.hpp"

namespace gpubind::selftest {

class Driver {
public:
  using Handle = void*;
  using Pointer = unsigned long long;

  enum class Road {
    dlsym,
    lookup,   // cuGetProcAddress, as cudart does
    past_shim // libc's own dlsym, to see what the driver really has
  };
  Road road = Road::dlsym;

  // The arguments must have the function's exact types.
  template <class... Arguments>
  int attempt(const char* function, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(find(function))(arguments...);
  }

  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    if (const int error = attempt(function, arguments...))
      fail(function, " gives error ", error);
  }

  [[nodiscard]] bool has(const char* function) const;
  [[nodiscard]] int count() const;
  [[nodiscard]] std::string address_of(int device) const;
  [[nodiscard]] int ordinal_of(std::string_view address) const;

  // Makes the device's primary context current.
  Handle open(int ordinal) const; // NOLINT(modernize-use-nodiscard)

  // Each says whether the right numbers came back.
  [[nodiscard]] bool run_kernel() const;
  [[nodiscard]] bool copy(Handle from, Handle to) const;

private:
  [[nodiscard]] void* find(const char* function) const;
  [[nodiscard]] Pointer upload(const std::vector<uint32_t>& words) const;
  [[nodiscard]] std::vector<uint32_t> download(Pointer buffer) const;

  Library library_{"libcuda.so.1", "install the NVIDIA driver's libraries"};
};

} // namespace gpubind::selftest
