// The probe's steps that use cuGetProcAddress. CUDA's runtime finds the driver's functions through
// that call, so the shim intercepts it.

#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

namespace gpubind::probe {

void use_lookups() {
  load_cuda();
  if (api.look_up.address == nullptr)
    return;
  // Keep the function that dlsym gave us, because `resolve` overwrites `api.look_up` as well.
  static const auto look_up = api.look_up.get();
  driver::resolve([](const char* symbol) {
    // cuGetProcAddress takes a name without its suffix, such as cuMemAlloc for cuMemAlloc_v2. It
    // picks the variant by the version of CUDA that the caller names.
    constexpr int cuda_12 = 12000;
    void* found = nullptr;
    look_up(replace_all(symbol, "_v2", "").c_str(), &found, cuda_12, 0, nullptr);
    return found;
  });
}

// The names include functions that the shim replaces, functions that it leaves alone, and one that
// does not exist. The pointers differ under the shim, so we note only whether there is one.
std::string hash_of_lookups() {
  constexpr uint64_t default_stream = 0;
  constexpr uint64_t per_thread_stream = 2;
  load_cuda();
  if (api.look_up.address == nullptr)
    return "";
  std::string answers;
  for (const char* name : {"cuInit", "cuGetProcAddress", "cuDeviceGet", "cuCtxCreate", "cuMemcpy",
                           "cuMemcpyPeer", "cuMemcpyBatchAsync", "cuLaunchKernel", "cuNoSuchCall"})
    for (const int version : {2000, 4000, 7000, 11030, 12000, 13000})
      for (const uint64_t flags : {default_stream, per_thread_stream}) {
        void* found = nullptr;
        int status = 0;
        const int error = api.look_up(name, &found, version, flags, &status);
        answers += cat(error, " ", status, found != nullptr ? "+" : "-");
      }
  return to_hex(fingerprint(answers), 16);
}

} // namespace gpubind::probe
