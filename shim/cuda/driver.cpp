#include "cuda/driver.hpp"

#include "base/chars.hpp"
#include "process/loader.hpp"

namespace gpubind::driver {

constinit Api api{};

void resolve() {
  api.device_count.address = driver_symbol("cuDeviceGetCount");
  api.device_at.address = driver_symbol("cuDeviceGet");
  api.bus_id.address = driver_symbol("cuDeviceGetPCIBusId");
  api.can_access_peer.address = driver_symbol("cuDeviceCanAccessPeer");
  api.retain_primary.address = driver_symbol("cuDevicePrimaryCtxRetain");
  api.release_primary.address = driver_symbol("cuDevicePrimaryCtxRelease_v2");
  api.primary_state.address = driver_symbol("cuDevicePrimaryCtxGetState");
  api.current.address = driver_symbol("cuCtxGetCurrent");
  api.set_current.address = driver_symbol("cuCtxSetCurrent");
  api.push.address = driver_symbol("cuCtxPushCurrent_v2");
  api.pop.address = driver_symbol("cuCtxPopCurrent_v2");
  api.current_device.address = driver_symbol("cuCtxGetDevice");
  api.enable_peer.address = driver_symbol("cuCtxEnablePeerAccess");
  api.disable_peer.address = driver_symbol("cuCtxDisablePeerAccess");
  api.pointer_attribute.address = driver_symbol("cuPointerGetAttribute");
  api.capture_status.address = driver_symbol("cuStreamIsCapturing");
  api.exchange_capture_mode.address = driver_symbol("cuThreadExchangeStreamCaptureMode");
}

BusId::BusId(cuda::Device device) {
  if (api.bus_id(text_.data(), static_cast<int>(text_.size() - 1), device) != cuda::success)
    text_[0] = '\0';
  std::ranges::transform(text_, text_.begin(), lower);
}

std::string_view BusId::text() const {
  std::string_view id = text_.data();
  while (id.size() > std::string_view("0000:00:00.0").size() && id.starts_with('0'))
    id.remove_prefix(1);
  return id;
}

} // namespace gpubind::driver
