// The programs and libraries that are loaded, read straight from their ELF tables. Unlike dlsym,
// this needs no libdl, allocates nothing and runs no constructor.
#pragma once

#include <link.h>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace gpubind {

class Object {
public:
  using Symbol = ElfW(Sym);
  using Relocation = ElfW(Rela);

  explicit Object(const dl_phdr_info& info)
      : base_(info.dlpi_addr), path_(info.dlpi_name), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  // The loader's own list has no segments, so such an object can only be asked for definitions.
  explicit Object(const link_map& library)
      : base_(library.l_addr), path_(library.l_name), dynamic_(library.l_ld) {}

  bool operator==(const Object& other) const { return segments_.data() == other.segments_.data(); }

  [[nodiscard]] const char* path() const { return path_; }
  [[nodiscard]] bool is_program() const;
  [[nodiscard]] bool is_libc() const; // or a part of it, such as libdl
  [[nodiscard]] bool needs(const Object& library) const;

  // Whether the address lies in a loaded segment that has all of `flags`.
  [[nodiscard]] bool holds(const void* address, unsigned flags = 0) const;

  // The start and the end of the loaded segment that holds the address.
  [[nodiscard]] std::pair<uintptr_t, uintptr_t> segment_around(const void* address) const;

  // Whether the loader has made the address read-only after relocating it.
  [[nodiscard]] bool is_in_relro(const void* address) const;

  template <class T>
  [[nodiscard]] T* at(uintptr_t offset) const {
    return reinterpret_cast<T*>(base_ + offset); // NOLINT(performance-no-int-to-ptr)
  }

  // The address of what it exports under `name`, in any version, or null.
  [[nodiscard]] void* definition(std::string_view name) const;

  [[nodiscard]] const Symbol* symbols() const { return table<Symbol>(DT_SYMTAB); }
  [[nodiscard]] const char* strings() const { return table<char>(DT_STRTAB); }
  [[nodiscard]] std::span<const Relocation> data_references() const;
  [[nodiscard]] std::span<const Relocation> call_references() const;

private:
  [[nodiscard]] const ElfW(Phdr) * segment_of(const void* address) const;
  [[nodiscard]] const ElfW(Dyn) * dynamic() const;
  [[nodiscard]] uintptr_t entry(long tag) const;

  // glibc adds the base to these entries. musl does not, and nobody does in the vDSO.
  template <class T>
  [[nodiscard]] const T* table(long tag) const {
    const uintptr_t value = entry(tag);
    return value == 0 ? nullptr : at<const T>(value < base_ ? value : value - base_);
  }

  uintptr_t base_;
  const char* path_;
  std::span<const ElfW(Phdr)> segments_;
  const ElfW(Dyn) * dynamic_ = nullptr; // null: it is among the segments
};

// A search of the loaded objects holds a lock of the loader's that glibc does not reset in the
// child of a fork, where the next dlopen would then hang. So a fork waits until no search is under
// way.
class SearchGuard {
public:
  SearchGuard();
  SearchGuard(const SearchGuard&) = delete;
  SearchGuard& operator=(const SearchGuard&) = delete;
  ~SearchGuard();
};

// Before and after a fork.
void hold_searches();
void resume_searches();
void resume_searches_in_child();

// The first object, in the order of loading, for which `matches` holds.
template <class Matches>
std::optional<Object> find_object(Matches matches) {
  struct Search {
    Matches& matches;
    std::optional<Object> found;
  } search{matches, std::nullopt};
  const SearchGuard guard;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        Search& state = *static_cast<Search*>(data);
        if (const Object object(*info); state.matches(object))
          state.found = object;
        return state.found ? 1 : 0;
      },
      &search);
  return search.found;
}

std::optional<Object> object_at(const void* address);

// A function of the C library itself, past any interposer; null if it has none.
void* libc_function(std::string_view name);

} // namespace gpubind
