// When a context ends, the driver first waits for its kernels, which can take long. The shim must
// not hold the lock that copies need during that time. So it marks the context's peer links before
// the call, makes the call without that lock, and removes the marked links afterwards.
//
// In between, another thread may create a context that gets the same address. That thread then
// removes the old links itself, and the links that it adds later are not marked, so they survive.

#include "cuda/contexts.hpp"

#include "common/cuda_driver.hpp"
#include "common/lock.hpp"
#include "cuda/devices.hpp"
#include "cuda/peers.hpp"

namespace gpubind {
namespace {

using driver::api;

// A device's primary context has the same address each time that it is created, so the address
// cannot tell an old one from a new one. These mutexes make the calls that may create or end it run
// one at a time for each device.
constinit std::array<Mutex, 64> device_mutexes{};

// True while this thread holds one of the mutexes. Another interposer, or a profiler's callback,
// may call a hook from inside the driver call, and that hook must not lock again.
__attribute__((tls_model("initial-exec"))) thread_local bool holds_device_lock = false;

// Holds the mutex of a device, unless this thread already holds such a mutex or the lock of
// peers.cpp.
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

// Returns the device's primary context. Returns null if it does not exist, or if the shim has no
// peer data that could refer to it. cudart can obtain a primary context through private calls that
// pass no hook, so the shim asks the driver, by retaining the context and releasing it again.
cuda::Context active_primary(cuda::Device device) {
  cuda::Context context = nullptr;
  if (knows_contexts() && !is_inactive(device) &&
      api.retain_primary(&context, device) == cuda::success)
    api.release_primary(device);
  return context;
}

// Makes a driver call that may end `context`. If the call succeeds and `has_ended` then returns
// true, the shim drops its data about the context.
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

// cuCtxDetach ends the context only when it drops the last reference. The context must be current
// for the call, and the last detach pops it off the thread's stack. So it has ended if it is no
// longer current.
cuda::Result detach_context(cuda::Result (*real)(cuda::Context), cuda::Context context) {
  const auto is_gone = [&] {
    cuda::Context current = nullptr;
    return api.current(&current) == cuda::success && current != context;
  };
  return call_and_track_end(
      context, [&] { return real(context); }, is_gone);
}

// A green context, which is a share of one GPU, may hold the last reference to that device's
// primary context. So this call may end both contexts.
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
