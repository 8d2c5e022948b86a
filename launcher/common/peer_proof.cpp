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

// Starts `step` in the context of each bench, and then waits for all of them.
template <class Step>
cuda::Result run_on(std::initializer_list<Bench*> all, int64_t limit, Step step) {
  cuda::Result result = cuda::success;
  for (Bench* bench : all)
    if (result == cuda::success)
      result = in_context(bench->context, [&] { return step(*bench); });
  const int64_t deadline = now() + limit;
  for (const Bench* bench : all)
    if (result == cuda::success)
      result = in_context(bench->context, [&] { return wait_for(*bench, deadline); });
  return result;
}

bool came_from(const Parts::Part& part, cuda::Device device) {
  for (size_t i = 0; i < part.size(); ++i)
    if (part[i] != word_at(i, device))
      return false;
  return true;
}

// Of the two kinds of link, only NVLink has native atomics, and its copies pass no IOMMU.
bool is_over_pcie(cuda::Device a, cuda::Device b) {
  int atomics = 0;
  api.link_attribute(&atomics, cuda::link_native_atomics, a, b);
  return atomics == 0;
}

// The start of a file of the kernel's. The text is overwritten by the next call.
std::string_view read_start_of(std::string_view file) {
  static constinit std::array<char, 4096> buffer{};
  Writer path(buffer);
  path << Variables(environ).text("GPUBIND_SYSROOT") << file;
  return read_kernel_file(path.c_str(), buffer);
}

// On x86 the processor says so. Arm has no such flag, so there the firmware's maker is the best
// sign. A machine that tells neither counts as virtual.
bool is_virtual_machine() {
  const std::string_view processor = read_start_of("/proc/cpuinfo");
  if (contains(processor, "\nflags"))
    return contains(processor, " hypervisor");
  const std::string_view maker = read_start_of("/sys/class/dmi/id/sys_vendor");
  return maker.empty() ||
         std::ranges::any_of(std::array{"QEMU", "KVM", "Red Hat", "OpenStack", "VMware", "Xen",
                                        "Amazon", "Google", "Microsoft", "Alibaba"},
                             [&](const char* name) { return contains(maker, name); });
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
         run_on({first, other}, busy_limit, [&](Bench& here) {
           return upload(here, &here == first ? a.device : b.device);
         }) == cuda::success;
}

std::string_view finish_proof(const End& from, const End& to) {
  Bench* first = bench_of(from.context);
  Bench* other = bench_of(to.context);
  cuda::Result result =
      run_on({first}, hang_limit, [&](const Bench& here) { return exchange(here, *other); });
  if (result == cuda::success)
    result = run_on({first, other}, hang_limit, [](const Bench& here) {
      return api.download(here.host, here.device, sizeof(Parts), here.stream);
    });
  if (result != cuda::success)
    return result == cuda::not_ready ? "did not finish" : "failed";
  const bool right =
      came_from(other->host->pushed, from.device) && came_from(first->host->pulled, to.device);
  return right ? "" : "gave wrong bytes";
}

bool risks_hang(cuda::Device a, cuda::Device b) {
  return is_over_pcie(a, b) && (has_translating_iommu(a) || has_translating_iommu(b));
}

bool may_hide_iommu(cuda::Device a, cuda::Device b) {
  return is_over_pcie(a, b) && is_virtual_machine();
}

void forget_proof_buffers(cuda::Context context) {
  if (auto* bench = std::ranges::find(benches, context, &Bench::context); bench != benches.end())
    *bench = {};
}

} // namespace gpubind
