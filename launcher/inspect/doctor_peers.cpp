// Makes the shim's test copy between every two GPUs.

#include "common/peer_proof.hpp"
#include "inspect/cuda.hpp"
#include "inspect/doctor.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

constexpr std::string_view iommu_cure = "boot with iommu=pt or turn the IOMMU off";

// One pair at a time, because a GPU may have only eight peers at once.
void try_pair(const driver::End& a, const driver::End& b) {
  const auto both_ways = [&](const auto& function, auto... flags) {
    for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)}) {
      call(api.set_current, from.context);
      call(function, to.context, flags...);
    }
  };
  while (!prepare_proof(a, b)) // a busy GPU has until the probe's time limit
    usleep(10'000);
  both_ways(api.enable_peer, 0U);
  if (const std::string_view problem = finish_proof(a, b); !problem.empty())
    fail("it ", problem);
  both_ways(api.disable_peer);
}

// Sends a line before each pair, so that the last one names the pair that hangs.
void send_pairs(const Send& send) {
  std::vector<driver::End> ends;
  for (const cuda::Device device : cuda_devices())
    ends.push_back({enter(device), device});
  for (auto a = ends.begin(); a != ends.end(); ++a)
    for (auto b = a + 1; b != ends.end(); ++b) {
      if (!can_reach(a->device, b->device) || !can_reach(b->device, a->device))
        continue;
      const bool risky = risks_hang(a->device, b->device);
      send(cat(risky ? "skip " : "try ", address_of(a->device), " and ", address_of(b->device),
               "\n"));
      if (!risky)
        try_pair(*a, *b);
    }
}

} // namespace

std::optional<Check> check_peer_copies(std::chrono::seconds limit) {
  const ChildResult result = run_probe(send_pairs, limit);
  std::string_view last;
  std::vector<std::string_view> skipped;
  for (std::string_view line : split(result.output, '\n'))
    if (take_field(line, ' ') == "try")
      last = line;
    else
      skipped.push_back(line);

  if (!result.error.empty() && last.empty())
    return Check{"peers", Health::fail, result.error};
  if (!result.error.empty())
    return Check{"peers", Health::fail,
                 cat("a direct copy between ", last,
                     " fails: ", result.error.substr(0, result.error.find(';')), "; ", iommu_cure,
                     ", and turn off PCIe ACS (ACSCtl in `lspci -vvv`) on the bridges above them")};
  if (skipped.empty())
    return std::nullopt;
  return Check{"peers", Health::warn,
               cat(count_of(skipped.size(), "pair"), " of GPUs, such as ", skipped[0],
                   ", would copy over PCIe behind a translating IOMMU, which can corrupt data "
                   "or hang, so that was not tried and gpubind does not enable it; ",
                   iommu_cure, ", and check PCIe ACS")};
}

} // namespace gpubind
