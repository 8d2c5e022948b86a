// Under the shim and over the simulated driver: prints the nanoseconds that the shim adds to a peer
// copy whose pair is on, and whether a function with no hook is the driver's own.
//
//   time_calls THREADS

#include "driver_calls.hpp"

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>
#include <vector>

using namespace gpubind::cuda;

namespace {

using Copy = int (*)(Pointer, Context, Pointer, Context, size_t);

// CPU time of this thread, so that more threads than cores do not count as waiting.
double nanoseconds_per_call(Copy copy, Context a, Context b) {
  constexpr int calls = 1000000;
  timespec start{};
  timespec end{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  for (int i = 0; i < calls; ++i)
    copy(0, a, 0, b, 0);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return (1e9 * static_cast<double>(end.tv_sec - start.tv_sec) +
          static_cast<double>(end.tv_nsec - start.tv_nsec)) /
         calls;
}

void* past_the_shim(const char* name) {
  return libc_dlsym()(dlopen("libcuda.so.1", RTLD_NOW), name);
}

} // namespace

int main(int /*argc*/, char** argv) try {
  constexpr size_t rounds = 9;
  const DriverCalls driver("lookup");
  Context a = nullptr;
  Context b = nullptr;
  driver("cuInit", 0U);
  driver("cuDevicePrimaryCtxRetain", &a, 0);
  driver("cuDevicePrimaryCtxRetain", &b, 1);
  const auto hooked = reinterpret_cast<Copy>(driver.find("cuMemcpyPeer"));
  const auto bare = reinterpret_cast<Copy>(past_the_shim("cuMemcpyPeer"));
  if (hooked == bare)
    throw std::runtime_error("the shim is not preloaded");
  hooked(0, a, 0, b, 0);
  std::vector<double> added(rounds * std::stoul(argv[1]));
  std::vector<std::thread> threads;
  for (size_t first = 0; first < added.size(); first += rounds)
    threads.emplace_back([&, first] {
      for (size_t i = first; i < first + rounds; ++i)
        added[i] = nanoseconds_per_call(hooked, a, b) - nanoseconds_per_call(bare, a, b);
    });
  for (std::thread& thread : threads)
    thread.join();
  std::ranges::sort(added);
  std::printf("%.1f %d\n", added[added.size() / 2],
              driver.find("cuMemAlloc_v2") == past_the_shim("cuMemAlloc_v2") ? 1 : 0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
