#include "interpose/elf.hpp"

#include "common/kernel.hpp"

#include <atomic>
#include <sched.h>
#include <sys/auxv.h>

namespace gpubind {
namespace {

// An ELF object indexes its symbols with a GNU hash table or with the older System V one. Each of
// these two functions returns the index of the first symbol that `matches` accepts, or 0.
template <class Matches>
uint32_t search_gnu_table(const uint32_t* table, std::string_view name, Matches matches) {
  const uint32_t buckets = table[0];
  const uint32_t first_hashed = table[1];
  const uint32_t* starts = table + 4 + table[2] * (sizeof(uintptr_t) / sizeof(uint32_t));
  uint32_t hash = 5381;
  for (const char c : name)
    hash = hash * 33 + static_cast<unsigned char>(c);
  for (uint32_t index = buckets > 0 ? starts[hash % buckets] : 0; index != 0; ++index) {
    if (matches(index))
      return index;
    if ((starts[buckets + index - first_hashed] & 1) != 0) // the end of the chain
      break;
  }
  return 0;
}

// For a System V table, read only the number of symbols from it, and try every symbol.
template <class Matches>
uint32_t search_sysv_table(const uint32_t* table, Matches matches) {
  for (uint32_t index = 1; index < table[1]; ++index)
    if (matches(index))
      return index;
  return 0;
}

// The numbers of searches and forks that are under way in the whole process. These are counters and
// not a mutex, because searches must be able to nest: a program may call into the shim from its own
// dl_iterate_phdr callback.
constinit std::atomic<int> searches;
constinit std::atomic<int> forks;

// The same counts for this thread alone. A thread that is already searching or forking must never
// wait in SearchGuard, since the fork may be waiting for that very thread.
__attribute__((tls_model("initial-exec"))) thread_local int own_searches = 0;
__attribute__((tls_model("initial-exec"))) thread_local int own_forks = 0;

} // namespace

SearchGuard::SearchGuard() {
  // Announce the search first, and then look for a fork. If there is one, withdraw until it is
  // over.
  for (++searches; forks > 0 && own_searches == 0 && own_forks == 0; ++searches) {
    --searches;
    while (forks > 0)
      sched_yield();
  }
  ++own_searches;
}

SearchGuard::~SearchGuard() {
  --own_searches;
  --searches;
}

// Waits for the searches of other threads, but for one second at most. Without the limit, the fork
// would deadlock if such a search were itself waiting for a thread that this fork holds up.
void hold_searches() {
  ++own_forks;
  ++forks;
  if (searches > own_searches)
    for (const int64_t end = now() + second; searches > own_searches && now() < end;)
      sched_yield();
}

void resume_searches() {
  --own_forks;
  --forks;
}

void resume_searches_in_child() {
  forks = --own_forks;
  searches = own_searches;
}

bool Object::is_program() const {
  return reinterpret_cast<uintptr_t>(segments_.data()) == getauxval(AT_PHDR) || *path_ == '\0';
}

bool Object::is_libc() const {
  const std::string_view name = base_name(path_);
  return name.starts_with("libc.so") || name.starts_with("libdl.so") || name.starts_with("ld-musl");
}

bool Object::needs(const Object& library) const {
  const uintptr_t soname = library.entry(DT_SONAME);
  const std::string_view name = soname != 0 ? library.strings() + soname : base_name(library.path_);
  for (const auto* item = dynamic(); item != nullptr && item->d_tag != DT_NULL; ++item)
    if (item->d_tag == DT_NEEDED && base_name(strings() + item->d_un.d_val) == name)
      return true;
  return false;
}

const ElfW(Phdr) * Object::segment_of(const void* address) const {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  for (const auto& segment : segments_)
    if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz)
      return &segment;
  return nullptr;
}

bool Object::holds(const void* address, unsigned flags) const {
  const auto* segment = segment_of(address);
  return segment != nullptr && (segment->p_flags & flags) == flags;
}

std::pair<uintptr_t, uintptr_t> Object::segment_around(const void* address) const {
  const auto* segment = segment_of(address);
  const uintptr_t start = segment != nullptr ? base_ + segment->p_vaddr : 0;
  return {start, segment != nullptr ? start + segment->p_memsz : 0};
}

bool Object::is_in_relro(const void* address) const {
  const uintptr_t page_mask = ~(getauxval(AT_PAGESZ) - 1);
  const auto at = reinterpret_cast<uintptr_t>(address);
  return std::ranges::any_of(segments_, [&](const auto& segment) {
    const uintptr_t start = base_ + segment.p_vaddr;
    return segment.p_type == PT_GNU_RELRO && at >= (start & page_mask) &&
           at < ((start + segment.p_memsz) & page_mask);
  });
}

void* Object::definition(std::string_view name) const {
  const Symbol* all = symbols();
  const char* names = strings();
  const auto matches = [&](uint32_t index) {
    return all[index].st_shndx != SHN_UNDEF && names + all[index].st_name == name;
  };
  uint32_t index = 0;
  if (const auto* hashes = table<uint32_t>(DT_GNU_HASH))
    index = search_gnu_table(hashes, name, matches);
  else if (const auto* sysv_hashes = table<uint32_t>(DT_HASH))
    index = search_sysv_table(sysv_hashes, matches);
  return index != 0 ? at<void>(all[index].st_value) : nullptr;
}

// Skips the relative relocations, which name no symbol. They come first in the table, DT_RELACOUNT
// says how many there are, and they make up most of a large library's relocations.
std::span<const Object::Relocation> Object::data_references() const {
  const std::span all(table<Relocation>(DT_RELA), entry(DT_RELASZ) / sizeof(Relocation));
  return all.subspan(std::min(entry(DT_RELACOUNT), all.size()));
}

std::span<const Object::Relocation> Object::call_references() const {
  return {table<Relocation>(DT_JMPREL), entry(DT_PLTRELSZ) / sizeof(Relocation)};
}

const ElfW(Dyn) * Object::dynamic() const {
  for (const auto& segment : segments_)
    if (segment.p_type == PT_DYNAMIC)
      return at<const ElfW(Dyn)>(segment.p_vaddr);
  return dynamic_;
}

uintptr_t Object::entry(long tag) const {
  for (const auto* item = dynamic(); item != nullptr && item->d_tag != DT_NULL; ++item)
    if (item->d_tag == tag)
      return item->d_un.d_val;
  return 0;
}

std::optional<Object> object_at(const void* address) {
  return find_object([&](const Object& object) { return object.holds(address); });
}

void* libc_function(std::string_view name) {
  void* found = nullptr;
  find_object([&](const Object& object) {
    found = object.is_libc() ? object.definition(name) : nullptr;
    return found != nullptr;
  });
  return found;
}

} // namespace gpubind
