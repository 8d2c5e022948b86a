#include "core/plan/gpus.hpp"

namespace gpubind {
namespace {

enum class Counting { visible, physical };

// A PCI address names all the partitions of its card; anything else, one device.
std::vector<GrantedGpu> find_gpus(const std::vector<GrantedGpu>& allowed, const std::string& name,
                                  Counting counting) {
  constexpr size_t longest_index = 4;
  const auto index = name.size() <= longest_index ? parse_number(name) : std::nullopt;
  const auto address = PciAddress::parse(name);
  std::vector<GrantedGpu> found;
  int position = 0;
  for (const GrantedGpu& granted : allowed) {
    const Gpu* gpu = granted.gpu;
    const int physical = gpu != nullptr ? gpu->index : -1;
    const int number = counting == Counting::visible ? position++ : physical;
    if (index ? number == *index
              : equal_ignoring_case(granted.name, name) ||
                    (gpu != nullptr &&
                     (gpu->pci.address == address || names_by_uuid(name, gpu->uuid))))
      found.push_back(granted);
  }
  if (found.size() > 1 && !address)
    fail("GPU ", quote(name), " could be any of ", found.size(), "; give more of the UUID");
  return found;
}

std::string describe_choice(const GpuAllowance& allowance) {
  if (allowance.allowed.empty())
    return "the job has no GPU here, so leave --gpus out or run `gpubind doctor`";
  const size_t count = allowance.allowed.size();
  return cat("the job has ", count_of(count, "GPU"),
             allowance.listed ? cat(" (see ", allowance.vendor->variable, ")") : "",
             ", so use an index from 0 to ", count - 1,
             ", or a UUID or PCI address that `gpubind plan --json` shows");
}

} // namespace

std::vector<GrantedGpu> select_gpus(const Machine& /*machine*/, const Job& job,
                                    const Policy& policy) {
  const GpuAllowance& allowance = job.gpus;
  if (policy.gpus.empty())
    return allowance.allowed;
  std::vector<GrantedGpu> selected;
  for (const std::string& name : policy.gpus) {
    const auto found = find_gpus(allowance.allowed, name, Counting::visible);
    if (found.empty())
      fail("--gpus: there is no GPU ", quote(name), "; ", describe_choice(allowance));
    for (const GrantedGpu& granted : found) {
      if (std::ranges::count(selected, granted.name, &GrantedGpu::name) > 0)
        fail("--gpus: GPU ", quote(name), " is named twice; name it once, and surplus ranks will ",
             "share it");
      selected.push_back(granted);
    }
  }
  return selected;
}

std::vector<MappedRank> resolve_map(const Job& job, const Policy& policy, const CpuSet& pool,
                                    size_t ranks, Remarks& remarks) {
  std::vector<MappedRank> mapped;
  for (const MapEntry& entry : policy.map) {
    MappedRank rank{{}, entry.cpus & pool};
    bool allowed = !rank.cpus.empty();
    for (const std::string& name : entry.gpus) {
      const auto found = find_gpus(job.gpus.allowed, name, Counting::physical);
      allowed = allowed && !found.empty();
      rank.gpus.insert(rank.gpus.end(), found.begin(), found.end());
    }
    if (allowed && (ranks == 0 || mapped.size() < ranks))
      mapped.push_back(std::move(rank));
  }
  if (!mapped.empty() && mapped.size() >= ranks)
    return mapped;
  remarks.add(Severity::degraded, Code{"map-too-short"}, "the fixed map covers ",
              count_of(mapped.size(), "rank"),
              " within this job's GPUs and CPUs, which is too few, so placement is automatic; ",
              "ask for a whole node, or extend the map");
  return {};
}

GpuShare share_gpus(size_t gpus, size_t seats, size_t seat, size_t per_rank, View view) {
  if (per_rank > gpus || (per_rank > 1 && per_rank * seats > gpus))
    fail("--gpus-per-rank ", per_rank, " for ", count_of(seats, "rank"), " needs more than the ",
         count_of(gpus, "GPU"), " that the job has; ask for fewer");
  if (gpus == 0)
    return {};
  if (per_rank > 0 && per_rank * seats <= gpus)
    return {seat * per_rank, per_rank};
  if (view == View::all)
    return {seat % gpus, 1};
  const size_t first = seat * gpus / seats;
  return {first, std::max<size_t>(1, (seat + 1) * gpus / seats - first)};
}

View choose_view(const Job& job, const Policy& policy, const std::vector<GrantedGpu>& gpus,
                 Remarks& remarks) {
  if (!job.rank)
    return View::own;
  View view = policy.view;
  if (view == View::automatic) {
    view = job.program.counts_devices ? View::all : View::own;
    remarks.add(Severity::reason, Code{"view"}, "the view is ", word_for(view),
                job.program.counts_devices
                    ? ", since Python and torchrun programs pick device LOCAL_RANK"
                    : ", so device 0 is the rank's own");
  }
  const bool mig = std::ranges::any_of(
      gpus, [](const GrantedGpu& granted) { return granted.name.starts_with("MIG-"); });
  const bool unordered = view == View::own_first && !gpus.empty() && !job.gpus.vendor->keeps_order;
  if (view == View::own || !(mig || unordered))
    return view;
  remarks.add(policy.view == View::automatic ? Severity::reason : Severity::degraded,
              Code{"view-own-only"},
              mig ? "a process can use one MIG instance only" : "this runtime cannot reorder GPUs",
              ", so each rank sees just its own; use --view own");
  return View::own;
}

} // namespace gpubind
