// The options that shape what each rank gets.

#include "core/machine.hpp"
#include "sources/request/values.hpp"

namespace gpubind {

std::vector<std::string> values::gpu_names(std::string_view text) {
  std::vector<std::string> names;
  for (const std::string& item : list_items(text)) {
    // A range of indexes is short, which tells it from the start of a UUID.
    if (item.size() < 8 && item.find_first_not_of("0123456789-") == std::string::npos)
      for (const int index : expand_range(item, max_gpus))
        names.push_back(cat(index));
    else
      names.push_back(item);
    if (names.size() > max_gpus)
      fail("the list has more GPUs than the limit of ", max_gpus, "; shorten it");
  }
  if (names.empty())
    fail("the list is empty; name GPUs by index, UUID or PCI address");
  return names;
}

namespace {

using namespace values;

void parse_cpus(Request& request, std::string_view text) {
  request.cpus = parse_cpu_expression(text);
}

void parse_vendor(Request& request, std::string_view text) {
  request.vendor = find_vendor(to_lower(text));
  if (request.vendor == nullptr)
    fail(quote(text), " is no known vendor; use one of ", join(vendors(), ", ", &Vendor::name));
}

void parse_map(Request& request, std::string_view text) {
  request.map.clear();
  for (std::string_view entry : split(text, ';')) {
    if (!contains(entry, "="))
      fail(quote(entry), " is no map entry; write GPUS=CPUS for each rank, as in 0=8-15;1=0-7");
    if (request.map.size() == max_gpus)
      fail("the map has more entries than the limit of ", max_gpus, "; shorten it");
    request.map.push_back({gpu_names(take_field(entry, '=')), parse_set<CpuSet>(entry)});
  }
}

constexpr int max_cpus = CpuSet::capacity;

// clang-format off
constexpr std::array gpus{
  Option{"gpus-per-rank", "N", placing, Reach::spent, number<&Request::gpus_per_rank, max_gpus>,
         "GPUs for each rank"},
  Option{"vendor", "NAME", every, Reach::inherited, parse_vendor,
         "whose GPUs to use on a mixed node"},
  Option{"view", words_of(View{}), placing, Reach::inherited, choice<&Request::view, View>,
         "which GPUs a rank sees"},
  Option{"cpu-only-ranks", "LIST", placing, Reach::spent, set<&Request::cpu_only_ranks>,
         "local ranks that take no GPU"},
  Option{"map", "MAP", placing, Reach::spent, parse_map,
         "fixed GPUs and CPUs for each rank, as in 0=8-15;1=0-7"},
};
constexpr std::array cores{
  Option{"cpus", "LIST|EXPR", placing, Reach::spent, parse_cpus,
         "CPUs to use: a list, or likwid style as in G:0-9"},
  Option{"cpus-per-rank", "N", placing, Reach::spent, number<&Request::cpus_per_rank, max_cpus>,
         "cores for each rank"},
  Option{"cpu-scope", words_of(CpuScope{}), placing, Reach::inherited,
         choice<&Request::cpu_scope, CpuScope>,
         "the GPU's slice, its whole domain, or every core"},
  Option{"reserve-cpus", "LIST", placing, Reach::inherited, set<&Request::reserved_cpus>,
         "CPUs whose cores are left to the system"},
  Option{"smt", "N", placing, Reach::inherited, number<&Request::smt, 64>,
         "hardware threads to use on each core"},
  Option{"omp-threads", "N", placing, Reach::inherited, number<&Request::omp_threads, max_cpus>,
         "OMP_NUM_THREADS, even where it is set"},
  Option{"omp-bind", "", placing, Reach::inherited, toggle<&Request::omp_bind>,
         "pin OpenMP threads to the rank's cores"},
};
constexpr std::array others{
  Option{"memory", words_of(MemoryMode{}), placing, Reach::inherited,
         choice<&Request::memory, MemoryMode>, "how memory follows the cores"},
  Option{"nic", "", placing, Reach::inherited, toggle<&Request::nic>,
         "export the nearest NIC for UCX, NCCL and libfabric"},
};
// clang-format on

constexpr std::array groups{OptionGroup{"Give GPUs to ranks", gpus},
                            OptionGroup{"Give cores to ranks", cores},
                            OptionGroup{"Place memory and network", others}};

} // namespace

std::span<const OptionGroup> placement_options() {
  return groups;
}

} // namespace gpubind
