#include "request/options.hpp"

#include "machine/machine.hpp"
#include "support/lists.hpp"

#include <numeric>
#include <utility>

namespace gpubind {
namespace {

int whole_number(std::string_view text, int least, int most) {
  const auto number = parse_number(text);
  if (!number || *number < least || *number > most)
    fail(quote(text), " is out of range or no number; give a whole number from ", least,
         " to the limit of ", most);
  return *number;
}

template <auto Field, int Most, int Least = 1>
void number(Request& request, std::string_view text) {
  request.*Field = whole_number(text, Least, Most);
}

template <auto Field>
void toggle(Request& request, std::string_view text) {
  const auto on = parse_switch(text);
  if (!on)
    fail(quote(text), " is neither on nor off; use 1 or 0, true or false, yes or no");
  request.*Field = *on;
}

template <auto Field, Mode T>
void choice(Request& request, std::string_view text) {
  const auto mode = parse_mode<T>(replace_all(text, "_", "-"));
  if (!mode)
    fail(quote(text), " is no choice here; use one of ", replace_all(words_of(T{}), "|", ", "));
  request.*Field = *mode;
}

template <auto Field>
void path(Request& request, std::string_view text) {
  request.*Field = text;
}

template <auto Field>
void set(Request& request, std::string_view text) {
  request.*Field = parse_set<std::remove_reference_t<decltype(request.*Field)>>(text);
}

std::vector<std::string> gpu_names(std::string_view text) {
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

void parse_gpus(Request& request, std::string_view text) {
  request.free_gpus = equal_ignoring_case(text, "free");
  request.gpus = request.free_gpus ? std::vector<std::string>{} : gpu_names(text);
}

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

void parse_steer(Request& request, std::string_view text) {
  request.steer = Request{}.steer;
  for (const std::string& item : list_items(text)) {
    const std::string name = to_lower(base_name(item));
    if (name.empty() ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.+-") != std::string::npos)
      fail(quote(item), " is no library name; give a part of its file name, such as libphysics");
    request.steer = name == "none" ? "" : cat(request.steer, ",", name);
  }
}

constexpr std::string_view placing = "run,plan";
constexpr std::string_view every = "run,plan,status,doctor,bandwidth";
constexpr int max_cpus = CpuSet::capacity;

// clang-format off
constexpr std::array table{
  Option{"gpus", "LIST|free", placing, Reach::spent, parse_gpus,
         "GPUs to use, in this order: index, UUID or PCI address"},
  Option{"gpus-per-rank", "N", placing, Reach::spent, number<&Request::gpus_per_rank, max_gpus>,
         "GPUs for each rank"},
  Option{"wait", "", "run", Reach::inherited, toggle<&Request::wait>,
         "queue until --gpus free finds an idle GPU"},
  Option{"vendor", "NAME", every, Reach::inherited, parse_vendor,
         "whose GPUs to use on a mixed node"},
  Option{"view", words_of(View{}), placing, Reach::inherited, choice<&Request::view, View>,
         "which GPUs a rank sees"},
  Option{"cpu-only-ranks", "LIST", placing, Reach::spent, set<&Request::cpu_only_ranks>,
         "local ranks that take no GPU"},
  Option{"map", "MAP", placing, Reach::spent, parse_map,
         "fixed GPUs and CPUs for each rank, as in 0=8-15;1=0-7"},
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
  Option{"memory", words_of(MemoryMode{}), placing, Reach::inherited,
         choice<&Request::memory, MemoryMode>, "how memory follows the cores"},
  Option{"nic", "", placing, Reach::inherited, toggle<&Request::nic>,
         "export the nearest NIC for UCX, NCCL and libfabric"},
  Option{"no-shim", "", placing, Reach::inherited, toggle<&Request::no_shim>,
         "do not preload libgpubind.so"},
  Option{"peer", words_of(PeerMode{}), placing, Reach::inherited, choice<&Request::peer, PeerMode>,
         "when the shim enables peer access"},
  Option{"steer", "NAME|none", placing, Reach::inherited, parse_steer,
         "a library whose device 0 is to be the rank's GPU"},
  Option{"local-rank", "R", placing, Reach::spent, number<&Request::local_rank, max_ranks - 1, 0>,
         "this process's rank on its node"},
  Option{"local-size", "N", placing, Reach::spent, number<&Request::local_size, max_ranks>,
         "the number of ranks on this node"},
  Option{"topology", "FILE", every, Reach::inherited, path<&Request::topology>,
         "hwloc XML, or `example`, instead of this machine"},
  Option{"config", "FILE", every, Reach::inherited, path<&Request::config>,
         "read this instead of the user's config file"},
  Option{"cache", "DIR|off", every, Reach::inherited, path<&Request::cache>,
         "where the hardware cache is kept"},
  Option{"strict", "", "run,plan,doctor", Reach::inherited, toggle<&Request::strict>,
         "treat a warning as an error"},
  Option{"verbose", "", every, Reach::inherited, toggle<&Request::verbose>,
         "explain each choice (also -v)"},
  Option{"dry-run", "", "run", Reach::command, toggle<&Request::dry_run>,
         "print this rank's placement and stop"},
  Option{"ranks", "N", "plan", Reach::command, number<&Request::ranks, max_ranks>,
         "plan: the number of ranks (default: one for each GPU)"},
  Option{"json", "", "run,plan,status,doctor", Reach::command, toggle<&Request::json>,
         "plan, status, doctor, --dry-run: print JSON"},
  Option{"svg", "FILE", "plan", Reach::command, path<&Request::svg>,
         "plan: draw the node into a file"},
  Option{"emit", words_of(EmitFormat{}), "plan", Reach::command, choice<&Request::emit, EmitFormat>,
         "plan: print srun flags, a rankfile or a script"},
  Option{"watch", "", "status", Reach::command, toggle<&Request::watch>,
         "status: repeat every two seconds"},
  Option{"timeout", "SECONDS", "status,doctor,bandwidth", Reach::command,
         number<&Request::timeout, 3600>, "status, doctor, bandwidth: time limit of each probe"},
};
// clang-format on

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t changed = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

} // namespace

std::string Option::variable() const {
  std::string variable = cat("GPUBIND_", name);
  for (char& c : variable)
    c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable;
}

bool Option::applies_to(Command command) const {
  if (command == Command::record)
    return reach != Reach::command;
  return has_field(commands, name_of(command));
}

std::span<const Option> options() {
  return table;
}

const Option* find_option(std::string_view name) {
  const std::string plain = replace_all(to_lower(name), "_", "-");
  const auto* found = std::ranges::find(table, plain, &Option::name);
  return found == table.end() ? nullptr : found;
}

std::string suggest_option(std::string_view name, std::string_view prefix) {
  const auto distance = [start = name.substr(0, 32)](const Option& option) {
    return edit_distance(start, option.name);
  };
  const Option& nearest = *std::ranges::min_element(table, {}, distance);
  return distance(nearest) <= 2 ? cat("; did you mean ", prefix, nearest.name, "?")
                                : "; `gpubind --help` lists the options";
}

void Setting::apply(Request& request) const {
  try {
    if (value.size() > max_list_size)
      fail("the value is longer than the limit of ", max_list_size / 1024, " KiB; shorten it");
    if (trim(value).empty() && !option->value.empty())
      fail("the value is empty; give ", option->value);
    option->parse(request, trim(value));
  } catch (const Error& error) {
    fail(origin, ": ", error.what());
  }
}

std::string_view name_of(Command command) {
  constexpr std::array<std::string_view, 8> names{"run",       "plan",   "status", "doctor",
                                                  "bandwidth", "record", "help",   "version"};
  return names[static_cast<size_t>(command)];
}

} // namespace gpubind
