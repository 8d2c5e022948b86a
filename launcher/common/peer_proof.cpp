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

// How long we wait for the first and for the second step of a proof. A copy takes only
// microseconds. If the first step times out, the GPU is just busy and we try again later. If the
// second does, the pair is refused for good, so that limit is generous.
constexpr int64_t busy_limit = 100 * millisecond;
constexpr int64_t hang_limit = 2 * second;

constexpr int highest_priority = -100; // the driver clamps this to its highest stream priority

// The layout of the test buffer. Writing to a peer and reading from it can fail independently, so
// we test both. `own` holds this GPU's pattern, `pushed` receives what the peer writes here, and
// `pulled` receives what this GPU reads from the peer.
struct ProofData {
  using Part = std::array<uint32_t, size_t{32} * 1024>;
  Part own, pushed, pulled;
};

// The stream and the buffers that proofs use in one context.
struct ProofResources {
  cuda::Context context;
  cuda::Stream stream;
  cuda::Pointer device;
  ProofData* host; // in pinned memory, because a copy to pageable memory would block
};

constinit std::array<ProofResources, 256> all_proof_resources{};

// Returns the context's entry in the table, and claims a free entry if it has none. Returns null if
// the table is full.
ProofResources* proof_resources_of(cuda::Context context) {
  auto* resources = std::ranges::find(all_proof_resources, context, &ProofResources::context);
  if (resources == all_proof_resources.end())
    resources = std::ranges::find(all_proof_resources, nullptr, &ProofResources::context);
  if (resources == all_proof_resources.end())
    return nullptr;
  resources->context = context;
  return resources;
}

// Returns one word of the test pattern, which differs from device to device.
uint32_t pattern_word(size_t index, cuda::Device device) {
  return static_cast<uint32_t>(index + 1) * 0x9e3779b1U + static_cast<uint32_t>(device);
}

// Creates `item` with `make`, unless it exists already. Returns whether it exists afterwards.
template <class T, class Make>
bool create_once(T& item, Make make) {
  if (T made{}; item == T{} && make(&made) == cuda::success)
    item = made;
  return item != T{};
}

cuda::Result upload(ProofResources& resources, cuda::Device device) {
  const bool allocated =
      create_once(
          resources.stream,
          [](auto* out) { return api.create_stream(out, cuda::non_blocking, highest_priority); }) &&
      create_once(resources.device,
                  [](auto* out) { return api.allocate(out, sizeof(ProofData)); }) &&
      create_once(resources.host, [](auto* out) {
        return api.allocate_host(reinterpret_cast<void**>(out), sizeof(ProofData), 0);
      });
  if (!allocated || api.query_stream(resources.stream) != cuda::success)
    return cuda::not_ready;
  for (size_t i = 0; i < resources.host->own.size(); ++i) {
    resources.host->own[i] = pattern_word(i, device);
    resources.host->pushed[i] = resources.host->pulled[i] = 0;
  }
  return api.upload(resources.device, resources.host, sizeof(ProofData), resources.stream);
}

cuda::Result exchange(const ProofResources& here, const ProofResources& there) {
  constexpr size_t size = sizeof(ProofData::Part);
  if (const cuda::Result error =
          api.copy_peer(there.device + offsetof(ProofData, pushed), there.context, here.device,
                        here.context, size, here.stream))
    return error;
  return api.copy_peer(here.device + offsetof(ProofData, pulled), here.context, there.device,
                       there.context, size, here.stream);
}

cuda::Result wait_for(const ProofResources& resources, int64_t deadline) {
  constexpr timespec pause{0, 20'000};
  for (;;) {
    // Read the clock before we query the stream. In the other order, a process that was stopped
    // between the two, as by Ctrl-Z, would report a timeout for a copy that has long finished.
    const bool late = now() > deadline;
    const cuda::Result result = api.query_stream(resources.stream);
    if (result != cuda::not_ready || late)
      return result;
    // libc's nanosleep is a cancellation point, so it could end the thread while it holds the lock.
    syscall(SYS_nanosleep, &pause, nullptr);
  }
}

// Calls `step` in the context of each entry of `all`, and then waits up to `limit` nanoseconds for
// all their streams to finish.
template <class Step>
cuda::Result run_on(std::initializer_list<ProofResources*> all, int64_t limit, Step step) {
  cuda::Result result = cuda::success;
  for (ProofResources* resources : all)
    if (result == cuda::success)
      result = in_context(resources->context, [&] { return step(*resources); });
  const int64_t deadline = now() + limit;
  for (const ProofResources* resources : all)
    if (result == cuda::success)
      result = in_context(resources->context, [&] { return wait_for(*resources, deadline); });
  return result;
}

bool came_from(const ProofData::Part& part, cuda::Device device) {
  for (size_t i = 0; i < part.size(); ++i)
    if (part[i] != pattern_word(i, device))
      return false;
  return true;
}

// Two GPUs are joined either by PCIe or by NVLink, whose copies do not pass through an IOMMU. We
// tell them apart by assuming that only NVLink supports native atomic operations.
bool is_over_pcie(cuda::Device a, cuda::Device b) {
  int atomics = 0;
  api.link_attribute(&atomics, cuda::link_native_atomics, a, b);
  return atomics == 0;
}

// Returns the first 4 KiB of a file in /proc or /sys. The next call overwrites the text.
std::string_view read_start_of(std::string_view file) {
  static constinit std::array<char, 4096> buffer{};
  Writer path(buffer);
  path << Variables(environ).text("GPUBIND_SYSROOT") << file;
  return read_kernel_file(path.c_str(), buffer);
}

// On x86, /proc/cpuinfo has the flag `hypervisor` in a virtual machine. Arm has no such flag, so
// there we check whether the firmware names a hypervisor or a cloud as the machine's maker. If we
// can read neither, we assume a virtual machine, which is the safe choice.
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

// Returns whether the device is behind an IOMMU that translates addresses. If the kernel does not
// show the IOMMU's mode, we assume that it translates.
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
  ProofResources* first = proof_resources_of(a.context);
  ProofResources* other = proof_resources_of(b.context);
  return first != nullptr && other != nullptr &&
         run_on({first, other}, busy_limit, [&](ProofResources& here) {
           return upload(here, &here == first ? a.device : b.device);
         }) == cuda::success;
}

std::string_view finish_proof(const End& from, const End& to) {
  ProofResources* first = proof_resources_of(from.context);
  ProofResources* other = proof_resources_of(to.context);
  cuda::Result result = run_on({first}, hang_limit,
                               [&](const ProofResources& here) { return exchange(here, *other); });
  if (result == cuda::success)
    result = run_on({first, other}, hang_limit, [](const ProofResources& here) {
      return api.download(here.host, here.device, sizeof(ProofData), here.stream);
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
  if (auto* resources = std::ranges::find(all_proof_resources, context, &ProofResources::context);
      resources != all_proof_resources.end())
    *resources = {};
}

} // namespace gpubind
