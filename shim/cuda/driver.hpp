// The shim's own calls into libcuda. They pass no hook and no other interposer.
#pragma once

#include "cuda/api.hpp"

#include <array>
#include <atomic>
#include <string_view>

namespace gpubind::driver {

template <class... Arguments>
class Function {
public:
  cuda::Result operator()(Arguments... arguments) const {
    auto* function =
        reinterpret_cast<cuda::Result (*)(Arguments...)>(address.load(std::memory_order_acquire));
    return function != nullptr ? function(arguments...) : cuda::not_found;
  }
  std::atomic<void*> address;
};

struct Api {
  Function<int*> device_count;
  Function<cuda::Device*, int> device_at;
  Function<char*, int, cuda::Device> bus_id;
  Function<int*, cuda::Device, cuda::Device> can_access_peer;
  Function<cuda::Context*, cuda::Device> retain_primary;
  Function<cuda::Device> release_primary;
  Function<cuda::Device, unsigned*, int*> primary_state;
  Function<cuda::Context*> current;
  Function<cuda::Context> set_current;
  Function<cuda::Context> push;
  Function<cuda::Context*> pop;
  Function<cuda::Device*> current_device;
  Function<cuda::Context, unsigned> enable_peer;
  Function<cuda::Context> disable_peer;
  Function<void*, int, cuda::Pointer> pointer_attribute;
  Function<cuda::Stream, int*> capture_status;
  Function<int*> exchange_capture_mode;
};

// Filled in by `resolve`, before any lock is taken. A function that the driver lacks fails.
extern Api api;
void resolve();

// In lower case with a domain of four digits, as the record has it; empty on failure.
class BusId {
public:
  explicit BusId(cuda::Device device);
  [[nodiscard]] std::string_view text() const;

private:
  std::array<char, 32> text_{};
};

} // namespace gpubind::driver
