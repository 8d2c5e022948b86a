// Under the shim and over the simulated driver: prints the nanoseconds that the shim adds to a copy
// between GPUs whose pair is on, and whether a function with no hook is the driver's own.
//
//   time_calls THREADS [cuMemcpyPeer|cuMemcpyAsync]

#include "driver_calls.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <thread>
#include <unistd.h>
#include <vector>

using namespace gpubind::cuda;

namespace {

struct Side {
  Context context = nullptr;
  Pointer memory = 0;
};

constexpr size_t enabling_size = size_t{1} << 20;

// The simulated driver answers a copy of no bytes at once.
void copy(void* function, bool peer, const Side& a, const Side& b, size_t size = 0) {
  if (peer)
    reinterpret_cast<int (*)(Pointer, Context, Pointer, Context, size_t)>(function)(
        a.memory, a.context, b.memory, b.context, size);
  else
    reinterpret_cast<int (*)(Pointer, Pointer, size_t, Stream)>(function)(a.memory, b.memory, size,
                                                                          nullptr);
}

// CPU time of this thread, so that more threads than cores do not count as waiting.
double nanoseconds_per_call(void* function, bool peer, const Side& a, const Side& b) {
  constexpr int calls = 1000000;
  timespec start{};
  timespec end{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  for (int i = 0; i < calls; ++i)
    copy(function, peer, a, b);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return (1e9 * static_cast<double>(end.tv_sec - start.tv_sec) +
          static_cast<double>(end.tv_nsec - start.tv_nsec)) /
         calls;
}

void* past_the_shim(const char* name) {
  return libc_dlsym()(dlopen("libcuda.so.1", RTLD_NOW), name);
}

} // namespace

int main(int argc, char** argv) try {
  constexpr size_t rounds = 9;
  const DriverCalls driver("lookup");
  const char* name = argc > 2 ? argv[2] : "cuMemcpyPeer";
  const bool peer = name == std::string_view("cuMemcpyPeer");
  driver("cuInit", 0U);
  const auto open = [&](Device device) {
    Side side;
    driver("cuDevicePrimaryCtxRetain", &side.context, device);
    driver("cuCtxSetCurrent", side.context);
    driver("cuMemAlloc_v2", &side.memory, enabling_size);
    return side;
  };
  const Side a = open(0);
  const Side b = open(1);
  void* hooked = driver.find(name);
  void* bare = past_the_shim(name);
  if (hooked == bare)
    throw std::runtime_error("the shim is not preloaded");
  copy(hooked, peer, a, b, enabling_size);
  if (reinterpret_cast<int (*)(Context, unsigned)>(past_the_shim("cuCtxEnablePeerAccess"))(
          a.context, 0) != peer_already_enabled)
    throw std::runtime_error("the first copy has not enabled its pair");
  std::vector<double> added(rounds * std::stoul(argv[1]));
  std::vector<std::thread> threads;
  for (size_t first = 0; first < added.size(); first += rounds)
    threads.emplace_back([&, first] {
      for (size_t i = first; i < first + rounds; ++i)
        added[i] =
            nanoseconds_per_call(hooked, peer, a, b) - nanoseconds_per_call(bare, peer, a, b);
    });
  for (std::thread& thread : threads)
    thread.join();
  std::ranges::sort(added);
  constexpr int system_calls = 1'000'000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < system_calls; ++i)
    getppid();
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  std::printf("%.1f %d %.1f\n", added[added.size() / 2],
              driver.find("cuLaunchKernel") == past_the_shim("cuLaunchKernel") ? 1 : 0,
              taken.count() / system_calls);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
