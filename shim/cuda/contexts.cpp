// Ending a context waits for its kernels, so no lock that a copy needs is held meanwhile. Its pairs
// are marked before the call, and the marked ones are dropped after it. If another thread's new
// context takes the address in between, that thread drops them first.

#include "cuda/contexts.hpp"

#include "common/cuda_driver.hpp"
#include "common/lock.hpp"
#include "cuda/devices.hpp"
#include "cuda/peers.hpp"

namespace gpubind {
namespace {

using driver::api;

// A primary context keeps its address, so its beginnings and ends are put in order.
constinit std::array<Mutex, 64> device_mutexes{};

// An interposer, or a profiler's callback, may come back into a hook.
__attribute__((tls_model("initial-exec"))) thread_local bool holds_device_lock = false;

class DeviceLock {
public:
  explicit DeviceLock(cuda::Device device) {
    if (holds_device_lock || is_inside_peers())
      return;
    mutex_ = &device_mutexes[static_cast<unsigned>(device) % device_mutexes.size()];
    mutex_->lock();
    holds_device_lock = true;
  }
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock() {
    if (mutex_ == nullptr)
      return;
    holds_device_lock = false;
    mutex_->unlock();
  }

private:
  Mutex* mutex_ = nullptr;
};

bool is_inactive(cuda::Device device) {
  unsigned flags = 0;
  int active = 0;
  return api.primary_state(device, &flags, &active) == cuda::success && active == 0;
}

// cudart can come by a primary context through private calls, so the driver is asked.
cuda::Context active_primary(cuda::Device device) {
  cuda::Context context = nullptr;
  if (knows_contexts() && !is_inactive(device) &&
      api.retain_primary(&context, device) == cuda::success)
    api.release_primary(device);
  return context;
}

template <class Call, class HasEnded>
cuda::Result call_and_track_end(cuda::Context context, Call call, HasEnded has_ended) {
  before_end(context);
  const cuda::Result result = call();
  after_end(context, result == cuda::success && has_ended());
  return result;
}

bool always() {
  return true;
}

} // namespace

cuda::Result after_create(cuda::Result result, const cuda::Context* created) {
  if (result == cuda::success)
    forget_context(*created);
  return result;
}

cuda::Result destroy_context(cuda::Result (*real)(cuda::Context), cuda::Context context) {
  return call_and_track_end(
      context, [&] { return real(context); }, always);
}

// The context must be current, and the last detach takes it off the thread's stack.
cuda::Result detach_context(cuda::Result (*real)(cuda::Context), cuda::Context context) {
  const auto is_gone = [&] {
    cuda::Context current = nullptr;
    return api.current(&current) == cuda::success && current != context;
  };
  return call_and_track_end(
      context, [&] { return real(context); }, is_gone);
}

// A green context may hold the last reference to its device's primary one.
cuda::Result destroy_green_context(cuda::Result (*real)(void*), void* green) {
  cuda::Context context = nullptr;
  const auto end = knows_contexts() && api.from_green(&context, green) == cuda::success
                       ? driver::end_of(context)
                       : std::nullopt;
  if (!end)
    return real(green);
  const DeviceLock lock(end->device);
  return call_and_track_end(
      active_primary(end->device),
      [&] {
        return call_and_track_end(
            context, [&] { return real(green); }, always);
      },
      [&] { return is_inactive(end->device); });
}

cuda::Result retain_primary(cuda::Result (*real)(cuda::Context*, cuda::Device), cuda::Context* out,
                            cuda::Device device) {
  const DeviceLock lock(device);
  const bool is_new = is_inactive(device);
  if (is_new)
    before_context(device);
  const cuda::Result result = real(out, device);
  return is_new ? after_create(result, out) : result;
}

cuda::Result release_primary(cuda::Result (*real)(cuda::Device), cuda::Device device) {
  const DeviceLock lock(device);
  return call_and_track_end(
      active_primary(device), [&] { return real(device); }, [&] { return is_inactive(device); });
}

cuda::Result reset_primary(cuda::Result (*real)(cuda::Device), cuda::Device device) {
  const DeviceLock lock(device);
  return call_and_track_end(
      active_primary(device), [&] { return real(device); }, always);
}

void forget_contexts_after_fork() {
  for (Mutex& mutex : device_mutexes)
    mutex.reset_after_fork();
}

} // namespace gpubind
