// A small library for the selftest's check `steering`. It opens device 0 whatever its program has
// chosen, as some physics engines do. The shim decides whom to steer by the name of the file that
// a call comes from, so this code must be in a file of its own and not in the probe.

#include <dlfcn.h>

namespace {

// Calls the function of that name in libcuda, and returns its result.
template <class... Arguments>
int call(const char* function, Arguments... arguments) {
  constexpr int not_found = 500;
  void* found = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), function);
  return found != nullptr ? reinterpret_cast<int (*)(Arguments...)>(found)(arguments...)
                          : not_found;
}

} // namespace

// Opens device 0, and writes the PCI address of the GPU that it really got into `address`. Returns
// 0, or the driver's error.
extern "C" int engine_open(char* address, int size) {
  void* context = nullptr;
  int device = 0;
  int error = call("cuInit", 0U);
  error = error != 0 ? error : call("cuDevicePrimaryCtxRetain", &context, 0);
  error = error != 0 ? error : call("cuCtxSetCurrent", context);
  error = error != 0 ? error : call("cuCtxGetDevice", &device);
  return error != 0 ? error : call("cuDeviceGetPCIBusId", address, size, device);
}
