// The hooks as data, for the code that hands them out.
#pragma once

#include "common/cuda_types.hpp"

#include <atomic>
#include <span>
#include <string_view>

namespace gpubind {

// Who gets the hook from a lookup. Everyone else gets the driver's own pointer.
enum class When {
  always,
  steered,   // a library that --steer names
  defaulted, // a rank whose default device may not be 0
  runtime,   // a function of cudart, not of the driver
};

struct Hook {
  const char* name;
  When when;
  void* looked_up; // handed out by dlsym and cuGetProcAddress; goes on to `target`
  void* steered;   // the same, for a steered library

  [[nodiscard]] std::atomic<void*>& target() const;
};

std::span<const Hook> hooks();

// The symbol in libcuda itself, past every interposer; null if libcuda is not loaded.
void* driver_symbol(const char* name);

// Replaces what cuGetProcAddress found by its hook, if it has one.
cuda::Result after_lookup(cuda::Result result, const char* name, void** found, const void* caller,
                          bool steered);

} // namespace gpubind
