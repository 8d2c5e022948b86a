// Finds the GPUs that --gpus and --map name, sets display GPUs aside, and chooses which GPUs a rank
// sees. deal.cpp then divides the GPUs among the ranks.

#include "planner/steps.hpp"

#include <set>

namespace gpubind {
namespace {

// What an index means. In --gpus it is a position among the job's visible GPUs. In --map it counts
// all the node's GPUs in PCI order, whichever of them the job sees.
enum class Counting { visible, physical };

// Finds the Intel tile that the user has named as `card.tile`, such as `0.1`. This works whether
// the runtime shows cards or tiles as its devices. `card` counts only the job's cards.
std::vector<GrantedGpu> find_tile(const Machine& machine, const Job& job, size_t card, int tile) {
  std::vector<GrantedGpu> tiles = job.gpus.allowed;
  split_cards(tiles, machine, job);
  std::set<PciAddress> cards;
  std::erase_if(tiles, [&](const GrantedGpu& granted) {
    if (granted.gpu == nullptr)
      return true;
    cards.insert(granted.gpu->pci.address);
    return cards.size() != card + 1 || granted.gpu->partition != tile;
  });
  return tiles;
}

// Returns the job's GPUs that `name` stands for. A PCI address stands for all the partitions of its
// card. Any other name, such as an index or a UUID, stands for one device.
std::vector<GrantedGpu> find_gpus(const Machine& machine, const Job& job, const std::string& name,
                                  Counting counting) {
  std::string_view rest = name;
  const auto card = parse_number<size_t>(take_field(rest, '.'));
  if (const auto tile = parse_number(rest);
      card && tile && job.gpus.vendor != nullptr && !job.gpus.vendor->hierarchy_variable.empty())
    return find_tile(machine, job, *card, *tile);
  constexpr size_t longest_index = 4;
  const auto index = name.size() <= longest_index ? parse_number(name) : std::nullopt;
  const auto address = PciAddress::parse(name);
  std::vector<GrantedGpu> found;
  int position = 0;
  for (const GrantedGpu& granted : job.gpus.allowed) {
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

// Tells the user which names --gpus would have accepted.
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

std::vector<GrantedGpu> select_gpus(const Machine& machine, const Job& job, const Policy& policy) {
  const GpuAllowance& allowance = job.gpus;
  if (policy.gpus.empty())
    return allowance.allowed;
  std::vector<GrantedGpu> selected;
  for (const std::string& name : policy.gpus) {
    const auto found = find_gpus(machine, job, name, Counting::visible);
    if (found.empty())
      fail("--gpus: there is no GPU ", quote(name), "; ", describe_choice(allowance));
    for (const GrantedGpu& granted : found) {
      const auto overlaps = [&](const GrantedGpu& other) {
        return other.name == granted.name || other.name.starts_with(granted.name + ".") ||
               granted.name.starts_with(other.name + ".");
      };
      if (std::ranges::any_of(selected, overlaps))
        fail("--gpus: GPU ", quote(name), " is named twice; name it once, and surplus ranks will ",
             "share it");
      selected.push_back(granted);
    }
  }
  return selected;
}

std::vector<MappedRank> resolve_map(const Machine& machine, const Job& job, const Policy& policy,
                                    const CpuSet& pool, size_t ranks, Remarks& remarks) {
  std::vector<MappedRank> mapped;
  for (const MapEntry& entry : policy.map) {
    MappedRank rank{{}, entry.cpus & pool};
    bool allowed = !rank.cpus.empty();
    for (const std::string& name : entry.gpus) {
      const auto found = find_gpus(machine, job, name, Counting::physical);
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

void set_auxiliary_aside(std::vector<GrantedGpu>& gpus, const Job& job, const Policy& policy,
                         View view, Remarks& remarks) {
  const auto is_auxiliary = [](const GrantedGpu& g) {
    return g.gpu != nullptr && g.gpu->auxiliary;
  };
  const auto first = std::ranges::find_if(gpus, is_auxiliary);
  const auto others = std::ranges::count_if(gpus, std::not_fn(is_auxiliary));
  if (first == gpus.end() || others == 0 || !policy.gpus.empty() ||
      (!job.rank && policy.gpus_per_rank == 0))
    return;
  const std::string what = cat("GPU ", identify(*first), " is integrated or drives a display");
  const bool short_of_gpus = job.size - policy.cpu_only_ranks.count() > others;
  // Keep the display GPU if the job's visible list or grant includes it. Also keep it if the ranks
  // see all the GPUs and outnumber the compute GPUs, because a program that opens device LOCAL_RANK
  // would then fail without it.
  if (job.gpus.listed || job.gpus.unenforced || (short_of_gpus && view == View::all)) {
    remarks.add(Severity::note, Code{"auxiliary-gpu-used"}, what,
                ", but the job counts on it; pick the others with --gpus");
    return;
  }
  remarks.add(short_of_gpus ? Severity::note : Severity::reason, Code{"auxiliary-gpu"}, what,
              ", so it gets no rank; name it in --gpus to use it");
  std::erase_if(gpus, is_auxiliary);
}

void split_cards(std::vector<GrantedGpu>& gpus, const Machine& machine, const Job& job) {
  std::vector<GrantedGpu> tiles;
  for (const GrantedGpu& card : gpus) {
    const GpuList parts = parts_of(machine, job, {card});
    if (parts.size() < 2)
      tiles.push_back(card);
    else
      for (const Gpu* tile : parts)
        tiles.push_back({tile, cat(card.name, ".", tile->partition)});
  }
  gpus = std::move(tiles);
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
