// Makes the shim's test copy between every two GPUs.

#include "common/peer_proof.hpp"
#include "tools/checks/cuda.hpp"
#include "tools/checks/doctor.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

constexpr std::string_view iommu_cure = "boot with iommu=pt or turn the IOMMU off";

// One direction at a time, because a GPU may have only eight peers at once.
void try_direction(const driver::End& from, const driver::End& to) {
  while (!prepare_proof(from, to)) // a busy GPU has until the probe's time limit
    usleep(10'000);
  call(api.set_current, from.context);
  call(api.enable_peer, to.context, 0U);
  if (const std::string_view problem = finish_proof(from, to); !problem.empty())
    fail("it ", problem);
  call(api.disable_peer, to.context);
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
      if (!risky) {
        try_direction(*a, *b);
        try_direction(*b, *a);
      }
    }
}

} // namespace

std::optional<Check> check_peer_copies(std::chrono::seconds limit) {
  const ForkResult result = run_probe(send_pairs, limit);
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
