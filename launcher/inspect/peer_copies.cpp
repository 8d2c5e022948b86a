#include "inspect/peer_copies.hpp"

#include "common/kernel.hpp"
#include "inspect/cuda.hpp"
#include "planner/text.hpp"

#include <numeric>

namespace gpubind {
namespace {

constexpr size_t words = size_t{256} * 1024;
constexpr size_t bytes = words * sizeof(uint32_t);
constexpr std::string_view iommu_cure = "boot with iommu=pt or turn the IOMMU off";

struct Side {
  int device;
  std::string address;
  Cuda::Context context;
  Cuda::Pointer buffer;
};

void write_words(const Cuda& cuda, const Side& side, const std::vector<uint32_t>& data) {
  cuda.call("cuCtxSetCurrent", side.context);
  cuda.call("cuMemcpyHtoD_v2", side.buffer, static_cast<const void*>(data.data()), bytes);
  cuda.call("cuCtxSynchronize");
}

// Once from each GPU's side, since writing to a peer and reading from it fail apart.
bool copies_right(const Cuda& cuda, const Side& from, const Side& to) {
  std::vector<uint32_t> sent(words);
  std::iota(sent.begin(), sent.end(), 1);
  write_words(cuda, from, sent);
  for (const Side* worker : {&from, &to}) {
    std::vector<uint32_t> received(words);
    write_words(cuda, to, received);
    cuda.call("cuCtxSetCurrent", worker->context);
    cuda.call("cuMemcpyPeer", to.buffer, to.context, from.buffer, from.context, bytes);
    cuda.call("cuCtxSynchronize");
    cuda.call("cuCtxSetCurrent", to.context);
    cuda.call("cuMemcpyDtoH_v2", static_cast<void*>(received.data()), to.buffer, bytes);
    if (received != sent)
      return false;
  }
  return true;
}

// One pair at a time, because a GPU may have only eight peers at once.
void try_pair(const Cuda& cuda, const Side& a, const Side& b) {
  const std::array directions{std::pair(&a, &b), std::pair(&b, &a)};
  for (const auto& [from, to] : directions) {
    cuda.call("cuCtxSetCurrent", from->context);
    cuda.call("cuCtxEnablePeerAccess", to->context, 0U);
  }
  if (!copies_right(cuda, a, b) || !copies_right(cuda, b, a))
    fail("it gives wrong bytes");
  for (const auto& [from, to] : directions) {
    cuda.call("cuCtxSetCurrent", from->context);
    cuda.call("cuCtxDisablePeerAccess", to->context);
  }
}

// Of the two kinds of link, only NVLink has native atomics, and its copies pass no IOMMU.
bool risks_hang(const Cuda& cuda, const Side& a, const Side& b, const std::string& root) {
  constexpr int native_atomics = 3;
  int nvlink = 0;
  cuda.attempt("cuDeviceGetP2PAttribute", &nvlink, native_atomics, a.device, b.device);
  return nvlink == 0 &&
         (has_translating_iommu(root, a.address) || has_translating_iommu(root, b.address));
}

// Sends a line before each pair, so that the last one names the pair that hangs.
void send_pairs(const Cuda& cuda, const Send& send, const std::string& root) {
  std::vector<Side> sides;
  for (const int device : cuda.devices())
    sides.push_back(
        {device, cat(cuda.address_of(device)), cuda.enter(device), cuda.allocate(bytes)});
  for (auto a = sides.begin(); a != sides.end(); ++a)
    for (auto b = a + 1; b != sides.end(); ++b) {
      if (!cuda.can_reach(a->device, b->device) || !cuda.can_reach(b->device, a->device))
        continue;
      const bool risky = risks_hang(cuda, *a, *b, root);
      send(cat(risky ? "skip " : "try ", a->address, " and ", b->address, "\n"));
      if (!risky)
        try_pair(cuda, *a, *b);
    }
}

} // namespace

PeerCopies try_peer_copies(const std::string& root, std::chrono::seconds limit) {
  const ChildResult result =
      run_probe([&](const Cuda& cuda, const Send& send) { send_pairs(cuda, send, root); }, limit);
  std::string_view last;
  std::vector<std::string_view> skipped;
  for (std::string_view line : split(result.output, '\n'))
    if (take_field(line, ' ') == "try")
      last = line;
    else
      skipped.push_back(line);

  PeerCopies copies;
  if (!result.error.empty() && last.empty())
    copies.failure = result.error;
  else if (!result.error.empty())
    copies.failure =
        cat("a direct copy between ", last,
            " fails: ", result.error.substr(0, result.error.find(';')), "; ", iommu_cure,
            ", and turn off PCIe ACS (ACSCtl in `lspci -vvv`) on the bridges above them");
  if (!skipped.empty())
    copies.untried =
        cat(count_of(skipped.size(), "pair"), " of GPUs, such as ", skipped[0],
            ", would copy over PCIe behind a translating IOMMU, which can corrupt data "
            "or hang, so that was not tried and gpubind does not enable it; ",
            iommu_cure, ", and check PCIe ACS");
  return copies;
}

} // namespace gpubind
