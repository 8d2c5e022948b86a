// How a back end (CUDA, HIP, EGL, Vulkan) plugs into the shim.
//
// A program reaches a library's function by linking or by dlsym. For the first, a back end exports
// a function of the same name, which goes on to `resolve_for_call`. For the second, it fills in a
// `Backend`.
#pragma once

#include <string_view>

#define GPUBIND_EXPORT extern "C" __attribute__((visibility("default")))

namespace gpubind {

struct Backend {
  // How all its names begin. Every dlsym in the process is compared with this.
  const char* prefix;

  // How the file names of the real libraries begin, separated by commas.
  const char* libraries;

  // Whether the back end exports `name`, or has a hook to offer for it.
  bool (*hooks)(std::string_view name);

  // dlsym has found `real` in one of `libraries`, for the code at `caller`. Returns what that code
  // gets: a hook that goes on to `real`, or `real` itself. Not called under GPUBIND_DISABLE.
  void* (*offer)(const char* name, void* real, const void* caller);
};

extern const Backend cuda_backend;
extern const Backend hip_backend __attribute__((weak));
extern const Backend egl_backend __attribute__((weak));
extern const Backend vulkan_backend __attribute__((weak));

} // namespace gpubind
