#include "common/peer_proof.hpp"

#include "common/chars.hpp"
#include "common/kernel.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace gpubind {
namespace {

using driver::api;
using driver::End;
using driver::in_context;

// A copy takes microseconds. The second limit is long because its verdict is final.
constexpr int64_t busy_limit = 100 * millisecond;
constexpr int64_t hang_limit = 2 * second;

constexpr int highest_priority = -100; // the driver clamps it

// A GPU may write to its peer or read from it, and the two fail apart.
struct Parts {
  using Part = std::array<uint32_t, size_t{32} * 1024>;
  Part own, pushed, pulled;
};

struct Bench {
  cuda::Context context;
  cuda::Stream stream;
  cuda::Pointer device;
  Parts* host; // pinned: a copy to pageable memory would block
};

constinit std::array<Bench, 256> benches{};

Bench* bench_of(cuda::Context context) {
  auto* bench = std::ranges::find(benches, context, &Bench::context);
  if (bench == benches.end())
    bench = std::ranges::find(benches, nullptr, &Bench::context);
  if (bench == benches.end())
    return nullptr;
  bench->context = context;
  return bench;
}

uint32_t word_at(size_t index, cuda::Device device) {
  return static_cast<uint32_t>(index + 1) * 0x9e3779b1U + static_cast<uint32_t>(device);
}

template <class T, class Make>
bool have(T& item, Make make) {
  if (T made{}; item == T{} && make(&made) == cuda::success)
    item = made;
  return item != T{};
}

cuda::Result upload(Bench& bench, cuda::Device device) {
  const bool equipped =
      have(
          bench.stream,
          [](auto* out) { return api.create_stream(out, cuda::non_blocking, highest_priority); }) &&
      have(bench.device, [](auto* out) { return api.allocate(out, sizeof(Parts)); }) &&
      have(bench.host, [](auto* out) {
        return api.allocate_host(reinterpret_cast<void**>(out), sizeof(Parts), 0);
      });
  if (!equipped || api.query_stream(bench.stream) != cuda::success)
    return cuda::not_ready;
  for (size_t i = 0; i < bench.host->own.size(); ++i) {
    bench.host->own[i] = word_at(i, device);
    bench.host->pushed[i] = bench.host->pulled[i] = 0;
  }
  return api.upload(bench.device, bench.host, sizeof(Parts), bench.stream);
}

cuda::Result exchange(const Bench& here, const Bench& there) {
  constexpr size_t size = sizeof(Parts::Part);
  if (const cuda::Result error =
          api.copy_peer(there.device + offsetof(Parts, pushed), there.context, here.device,
                        here.context, size, here.stream))
    return error;
  return api.copy_peer(here.device + offsetof(Parts, pulled), here.context, there.device,
                       there.context, size, here.stream);
}

cuda::Result wait_for(const Bench& bench, int64_t deadline) {
  constexpr timespec pause{0, 20'000};
  for (;;) {
    const bool late = now() > deadline; // read first, in case the process was stopped meanwhile
    const cuda::Result result = api.query_stream(bench.stream);
    if (result != cuda::not_ready || late)
      return result;
    syscall(SYS_nanosleep, &pause, nullptr); // libc's could cancel the thread under the lock
  }
}

// Starts `step(here, there)` in both contexts, and waits for both.
template <class Step>
cuda::Result on_both(Bench& a, Bench& b, int64_t limit, Step step) {
  cuda::Result result = in_context(a.context, [&] { return step(a, b); });
  if (result == cuda::success)
    result = in_context(b.context, [&] { return step(b, a); });
  const int64_t deadline = now() + limit;
  for (const Bench* bench : {&a, &b})
    if (result == cuda::success)
      result = in_context(bench->context, [&] { return wait_for(*bench, deadline); });
  return result;
}

bool has_received(const Bench& bench, cuda::Device from) {
  for (size_t i = 0; i < bench.host->own.size(); ++i)
    if (bench.host->pushed[i] != word_at(i, from) || bench.host->pulled[i] != word_at(i, from))
      return false;
  return true;
}

// An IOMMU whose mode the kernel does not tell counts as one that translates.
bool has_translating_iommu(cuda::Device device) {
  std::array<char, 512> buffer{};
  std::array<char, 32> type{};
  Writer path(buffer);
  path << Variables(environ).text("GPUBIND_SYSROOT") << "/sys/bus/pci/devices/"
       << driver::BusId(device).text() << "/iommu_group";
  return access(path.c_str(), F_OK) == 0 &&
         read_kernel_file((path << "/type").c_str(), type) != "identity";
}

} // namespace

bool prepare_proof(const End& a, const End& b) {
  Bench* first = bench_of(a.context);
  Bench* other = bench_of(b.context);
  return first != nullptr && other != nullptr &&
         on_both(*first, *other, busy_limit, [&](Bench& here, const Bench& /*there*/) {
           return upload(here, &here == first ? a.device : b.device);
         }) == cuda::success;
}

std::string_view finish_proof(const End& a, const End& b) {
  Bench& first = *bench_of(a.context);
  Bench& other = *bench_of(b.context);
  cuda::Result result = on_both(first, other, hang_limit, exchange);
  if (result == cuda::success)
    result = on_both(first, other, hang_limit, [](const Bench& here, const Bench& /*there*/) {
      return api.download(here.host, here.device, sizeof(Parts), here.stream);
    });
  if (result != cuda::success)
    return result == cuda::not_ready ? "did not finish" : "failed";
  return has_received(first, b.device) && has_received(other, a.device) ? "" : "gave wrong bytes";
}

// Of the two kinds of link, only NVLink has native atomics, and its copies pass no IOMMU.
bool risks_hang(cuda::Device a, cuda::Device b) {
  int atomics = 0;
  api.link_attribute(&atomics, cuda::link_native_atomics, a, b);
  return atomics == 0 && (has_translating_iommu(a) || has_translating_iommu(b));
}

void forget_proof_buffers(cuda::Context context) {
  if (auto* bench = std::ranges::find(benches, context, &Bench::context); bench != benches.end())
    *bench = {};
}

} // namespace gpubind
