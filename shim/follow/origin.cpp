#include "follow/origin.hpp"

#include "common/kernel.hpp"
#include "common/record.hpp"

#include <sys/resource.h>

namespace gpubind {
namespace {

// The first holds only for real-time threads, and Linux ignores the second. GNOME lowers the first
// and Slurm the second, so either may be the one that is free.
constexpr std::array limits{RLIMIT_RTTIME, RLIMIT_RSS};

// A mask has 8192 bits and a limit 64, so the origin is described rather than stored.
enum class Shape {
  bits,       // all its CPUs are below `detail_bits`
  two_ranges, // as in 0-31,64-95
  pool,       // that of the record in the environment; the detail is its fingerprint
  cpuset,     // all that the kernel allows
};

constexpr int detail_bits = 44;
constexpr int end_bits = detail_bits / 4;
constexpr int current_bits = 13;
constexpr uint64_t note_mark = 0b010; // in the top bits, far above any real limit

struct Note {
  uint64_t detail : detail_bits;
  uint64_t shape : 2;
  uint64_t current : current_bits; // a fingerprint
  uint64_t children_stay : 1;
  uint64_t has_our_policy : 1;
  uint64_t mark : 3;
};

uint64_t short_fingerprint(const CpuSet& cpus, int bits) {
  const auto bytes = std::as_bytes(cpus.words());
  return fingerprint({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) >> (64 - bits);
}

// The first CPU of each range and the one after its last, if there are no more than two ranges.
std::optional<uint64_t> pack_ranges(const CpuSet& cpus) {
  uint64_t packed = 0;
  int ends = 0;
  for (int cpu = 0; cpu <= CpuSet::capacity; ++cpu) {
    if (cpus.has(cpu) == cpus.has(cpu - 1))
      continue;
    if (ends == 4 || cpu >= 1 << end_bits)
      return std::nullopt;
    packed |= static_cast<uint64_t>(cpu) << (end_bits * ends++);
  }
  return packed;
}

void unpack_ranges(uint64_t packed, CpuSet& cpus) {
  constexpr uint64_t end_mask = (1U << end_bits) - 1;
  for (; packed != 0; packed >>= 2 * end_bits)
    for (uint64_t cpu = packed & end_mask; cpu < (packed >> end_bits & end_mask); ++cpu)
      cpus.add(static_cast<int>(cpu));
}

// The kernel cuts a mask down to the cpuset, whichever version of cgroups holds it.
__attribute__((noinline)) void read_cpuset(CpuSet& cpus) {
  const CpuSet before = get_affinity();
  std::ranges::fill(cpus.words(), ~0UL);
  set_affinity(cpus);
  cpus = get_affinity();
  set_affinity(before);
}

bool describe(const CpuSet& origin, const CpuSet& pool, Note& note) {
  const auto as = [&](Shape shape, uint64_t detail) {
    note.shape = static_cast<uint64_t>(shape);
    note.detail = detail;
    return true;
  };
  if (std::ranges::all_of(origin, [](int cpu) { return cpu < detail_bits; }))
    return as(Shape::bits, origin.words()[0]);
  if (const auto packed = pack_ranges(origin))
    return as(Shape::two_ranges, *packed);
  static constinit CpuSet cpuset; // the caller holds a lock, and may have little stack
  read_cpuset(cpuset);
  if (origin == cpuset)
    return as(Shape::cpuset, 0);
  return origin == pool && as(Shape::pool, short_fingerprint(pool, detail_bits));
}

void restore(const Note& note, Variables variables, CpuSet& origin) {
  const auto shape = static_cast<Shape>(note.shape);
  if (shape == Shape::bits)
    origin.words()[0] = note.detail;
  else if (shape == Shape::two_ranges)
    unpack_ranges(note.detail, origin);
  else if (shape == Shape::cpuset)
    read_cpuset(origin);
  else if (const auto record = parse_record(variables.text(record_variable));
           record && short_fingerprint(record->pool, detail_bits) == note.detail)
    origin = record->pool;
}

bool is_note(const rlimit& limit) {
  return std::bit_cast<Note>(limit.rlim_cur).mark == note_mark;
}

std::optional<Note> find_note() {
  for (const auto resource : limits)
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && is_note(limit))
      return std::bit_cast<Note>(limit.rlim_cur);
  return std::nullopt;
}

} // namespace

bool publish_origin(const Origin& origin, const CpuSet& pool) {
  Note note{};
  note.current = short_fingerprint(origin.current, current_bits);
  note.children_stay = origin.children_stay;
  note.has_our_policy = origin.has_our_policy;
  note.mark = note_mark;
  if (!describe(origin.cpus, pool, note))
    return false;
  for (const auto resource : limits) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || (limit.rlim_cur != RLIM_INFINITY && !is_note(limit)))
      continue;
    limit.rlim_cur = std::bit_cast<rlim_t>(note);
    if (setrlimit(resource, &limit) == 0)
      return true;
  }
  return false;
}

bool has_origin() {
  return find_note().has_value();
}

bool read_origin(Origin& origin, Variables variables) {
  const Note note = find_note().value_or(Note{});
  origin.current = get_affinity();
  if (note.current != short_fingerprint(origin.current, current_bits))
    return false;
  restore(note, variables, origin.cpus);
  origin.children_stay = note.children_stay;
  origin.has_our_policy = note.has_our_policy;
  return origin.cpus.meets(origin.current);
}

void forget_published_origin() {
  for (const auto resource : limits)
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && is_note(limit)) {
      limit.rlim_cur = limit.rlim_max;
      setrlimit(resource, &limit);
    }
}

} // namespace gpubind
