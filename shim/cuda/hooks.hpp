// Describes the CUDA hooks to the code in lookup.cpp, which hands them out when a program calls
// dlsym or cuGetProcAddress.
#pragma once

#include "common/cuda_types.hpp"

#include <atomic>
#include <span>
#include <string_view>

namespace gpubind {

// Says which callers get a hook when they look its function up. All other callers get the real
// function, and so pay nothing for the hook.
enum class When {
  always,
  steered,   // only a library that --steer lists
  defaulted, // only a rank whose default device may differ from 0
  runtime,   // any process that has a record; the function is cudart's, not the driver's
};

struct Hook {
  const char* name;
  When when;
  void* looked_up; // the entry point that dlsym and cuGetProcAddress hand out
  void* steered;   // the entry point that they hand out to a steered library

  // The real function that both entry points call. The first lookup sets it.
  [[nodiscard]] std::atomic<void*>& target() const;
};

std::span<const Hook> hooks();

// Returns libcuda's own function `name`, even if a preloaded library has replaced it. Returns null
// if libcuda is not loaded or has no such function.
void* driver_symbol(const char* name);

// Call this after the real cuGetProcAddress, whose `result` it returns. If the function in `*found`
// has a hook that this caller should get, it replaces `*found` by the hook.
cuda::Result after_lookup(cuda::Result result, const char* name, void** found, const void* caller,
                          bool steered);

} // namespace gpubind
