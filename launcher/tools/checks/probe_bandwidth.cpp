// The probe's steps that time copies, for `gpubind bandwidth`.

#include "os/files.hpp"
#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

#include <chrono>
#include <cstring>
#include <memory>
#include <numa.h>

namespace gpubind::probe {
namespace {

constexpr size_t timed_copy_size = 64 * mebibyte;

using NumaMask = std::unique_ptr<bitmask, decltype(&numa_bitmask_free)>;

std::string one_decimal(double value) {
  const long tenths = nearest_whole(value * 10);
  return cat(tenths / 10, ".", tenths % 10);
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

cuda::Pointer allocate_timed_buffer() {
  cuda::Pointer buffer = 0;
  call(api.allocate, &buffer, timed_copy_size);
  return buffer;
}

// Makes the copy several times, and returns the median speed in GB/s.
std::string speed_of(const std::function<void()>& copy) {
  std::array<double, 7> seconds{};
  for (double& one : seconds)
    one = seconds_of([&] {
      copy();
      call(api.synchronize);
    });
  std::ranges::sort(seconds);
  return one_decimal(timed_copy_size / seconds[seconds.size() / 2] / 1e9);
}

// Enables peer access between every two of the contexts, and leaves the first one current. Errors
// are ignored, because the driver refuses a GPU itself, a pair with no link, and a pair that is
// enabled already.
void enable_peers_among(std::span<const cuda::Context> contexts) {
  for (cuda::Context from : contexts) {
    call(api.set_current, from);
    for (cuda::Context to : contexts)
      api.enable_peer(to, 0U);
  }
  call(api.set_current, contexts[0]);
}

} // namespace

// We do not call numa_run_on_node, because the job may have only some of the node's CPUs.
void bind_to_cpus(Argument list) {
  const NumaMask mask(numa_allocate_cpumask(), numa_bitmask_free);
  const CpuSet cpus = CpuSet::parse(list).value_or(CpuSet{});
  for (const int cpu : cpus)
    numa_bitmask_setbit(mask.get(), cpu);
  numa_sched_setaffinity(0, mask.get());
}

// A container may forbid memory policies. The measurement is still right then, because Linux puts a
// page on the node of the CPU that first touches it, and the probe runs on this node's CPUs.
void bind_to_memory(Argument numa_node) {
  if (numa_available() < 0)
    return;
  const NumaMask mask(numa_allocate_nodemask(), numa_bitmask_free);
  numa_bitmask_setbit(mask.get(), parse_number(numa_node).value_or(0));
  numa_set_membind(mask.get());
}

std::string time_host_copies() {
  // All the GPUs use one buffer of pinned host memory. CUDA allocates that only once a context is
  // current, and this flag makes it pinned for the other contexts too.
  constexpr unsigned portable = 1;
  void* host = nullptr;
  std::vector<std::string> entries;
  for (const cuda::Device device : cuda_devices()) {
    open_context(device);
    if (host == nullptr) {
      call(api.allocate_host, &host, timed_copy_size, portable);
      std::memset(host, 1, timed_copy_size);
    }
    const cuda::Pointer buffer = allocate_timed_buffer();
    const std::string to = speed_of([&] { call(api.upload_now, buffer, host, timed_copy_size); });
    const std::string from =
        speed_of([&] { call(api.download_now, host, buffer, timed_copy_size); });
    entries.push_back(cat(address_of(device), " ", to, " ", from));
    call(api.free, buffer);
  }
  return join(entries, ",");
}

std::string time_peer_access() {
  const std::vector<cuda::Device> devices = cuda_devices();
  if (devices.size() < 2 || !can_reach(devices[0], devices[1]))
    return "";
  // Every GPU gets a buffer, because enabling a peer takes time for each allocation that it maps.
  std::vector<cuda::Context> contexts;
  std::vector<cuda::Pointer> buffers;
  for (const cuda::Device device : devices) {
    contexts.push_back(open_context(device));
    buffers.push_back(allocate_timed_buffer());
  }
  const auto copy = [&] {
    call(api.copy_peer_now, buffers[1], contexts[1], buffers[0], contexts[0], timed_copy_size);
  };
  call(api.set_current, contexts[0]);
  const std::string staged = speed_of(copy);
  const double one_pair = seconds_of([&] { enable_peers_among(std::span(contexts).first(2)); });
  const std::string direct = speed_of(copy);
  const double the_rest = seconds_of([&] { enable_peers_among(contexts); });
  return cat(staged, " ", direct, " ", one_decimal(one_pair * 1e3), " ",
             one_decimal((one_pair + the_rest) * 1e3));
}

} // namespace gpubind::probe
