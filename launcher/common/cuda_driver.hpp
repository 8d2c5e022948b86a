// The functions of libcuda that the shim, `doctor`, `bandwidth` and the selftest call. They are
// looked up at run time, so gpubind does not link against libcuda.
#pragma once

#include "common/cuda_types.hpp"

#include <array>
#include <atomic>
#include <optional>
#include <string_view>

// Each row is X(our name for the function, its symbol in libcuda, its parameter types...).
// clang-format off
#define GPUBIND_DRIVER_CALLS(X) \
  X(init, cuInit, unsigned) \
  X(version, cuDriverGetVersion, int*) \
  X(look_up, cuGetProcAddress_v2, const char*, void**, int, uint64_t, int*) \
  X(device_name, cuDeviceGetName, char*, int, cuda::Device) \
  X(device_attribute, cuDeviceGetAttribute, int*, int, cuda::Device) \
  X(device_count, cuDeviceGetCount, int*) \
  X(device_at, cuDeviceGet, cuda::Device*, int) \
  X(bus_id, cuDeviceGetPCIBusId, char*, int, cuda::Device) \
  X(can_access_peer, cuDeviceCanAccessPeer, int*, cuda::Device, cuda::Device) \
  X(link_attribute, cuDeviceGetP2PAttribute, int*, int, cuda::Device, cuda::Device) \
  X(retain_primary, cuDevicePrimaryCtxRetain, cuda::Context*, cuda::Device) \
  X(release_primary, cuDevicePrimaryCtxRelease_v2, cuda::Device) \
  X(primary_state, cuDevicePrimaryCtxGetState, cuda::Device, unsigned*, int*) \
  X(from_green, cuCtxFromGreenCtx, cuda::Context*, void*) \
  X(current, cuCtxGetCurrent, cuda::Context*) \
  X(set_current, cuCtxSetCurrent, cuda::Context) \
  X(push, cuCtxPushCurrent_v2, cuda::Context) \
  X(pop, cuCtxPopCurrent_v2, cuda::Context*) \
  X(current_device, cuCtxGetDevice, cuda::Device*) \
  X(enable_peer, cuCtxEnablePeerAccess, cuda::Context, unsigned) \
  X(disable_peer, cuCtxDisablePeerAccess, cuda::Context) \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, cuda::Pointer) \
  X(capture_status, cuStreamIsCapturing, cuda::Stream, int*) \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*) \
  X(create_stream, cuStreamCreateWithPriority, cuda::Stream*, unsigned, int) \
  X(query_stream, cuStreamQuery, cuda::Stream) \
  X(allocate, cuMemAlloc_v2, cuda::Pointer*, size_t) \
  X(allocate_host, cuMemHostAlloc, void**, size_t, unsigned) \
  X(free, cuMemFree_v2, cuda::Pointer) \
  X(synchronize, cuCtxSynchronize) \
  X(load_module, cuModuleLoadData, void**, const void*) \
  X(find_kernel, cuModuleGetFunction, void**, void*, const char*) \
  X(launch, cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, cuda::Stream, void**, void**) \
  X(upload_now, cuMemcpyHtoD_v2, cuda::Pointer, const void*, size_t) \
  X(download_now, cuMemcpyDtoH_v2, void*, cuda::Pointer, size_t) \
  X(copy_peer_now, cuMemcpyPeer, cuda::Pointer, cuda::Context, cuda::Pointer, cuda::Context, size_t) \
  X(upload, cuMemcpyHtoDAsync_v2, cuda::Pointer, const void*, size_t, cuda::Stream) \
  X(download, cuMemcpyDtoHAsync_v2, void*, cuda::Pointer, size_t, cuda::Stream) \
  X(copy_peer, cuMemcpyPeerAsync, cuda::Pointer, cuda::Context, cuda::Pointer, cuda::Context, size_t, \
    cuda::Stream)
// clang-format on

namespace gpubind::driver {

// A pointer to one function of the driver. If the driver lacks the function, a call returns
// `cuda::not_found`.
template <class... Arguments>
class Function {
public:
  [[nodiscard]] auto get() const {
    auto* function = reinterpret_cast<decltype(&absent)>(address.load(std::memory_order_acquire));
    return function != nullptr ? function : absent;
  }
  cuda::Result operator()(Arguments... arguments) const { return get()(arguments...); }
  std::atomic<void*> address;
  std::atomic<const char*> name;

private:
  static cuda::Result absent(Arguments... /*unused*/) { return cuda::not_found; }
};

struct Api {
#define GPUBIND_MEMBER(member, name, ...) Function<__VA_ARGS__> member;
  GPUBIND_DRIVER_CALLS(GPUBIND_MEMBER)
};

// `resolve` fills in `api` by calling `find` for each symbol. `find` returns null for a symbol that
// the driver does not have.
extern Api api;
void resolve(void* (*find)(const char* symbol));

// Runs `work` with `context` as the thread's current context, and then restores the previous one.
template <class Work>
cuda::Result in_context(cuda::Context context, Work work) {
  if (const cuda::Result error = api.push(context))
    return error;
  const cuda::Result result = work();
  api.pop(&context);
  return result;
}

// The source or the target of a copy between GPUs.
struct End {
  cuda::Context context;
  cuda::Device device;
};

// Looks up the device of `context`. Returns nothing if the context is null or the driver fails.
std::optional<End> end_of(cuda::Context context);

// A device's PCI address, spelled as in GPUBIND_STATE: in lower case and with a domain of four
// digits, such as `0000:c1:00.0`. The text is empty if the driver does not give the address.
class BusId {
public:
  explicit BusId(cuda::Device device);
  [[nodiscard]] std::string_view text() const;

private:
  std::array<char, 32> text_{};
};

} // namespace gpubind::driver
