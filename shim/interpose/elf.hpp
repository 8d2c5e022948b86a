// Reads the ELF tables of the program and of its loaded libraries directly from memory. Unlike
// dlsym, this does not need libdl, does not allocate, and never runs a library's constructor.
#pragma once

#include <link.h>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace gpubind {

// One loaded ELF object: the program or a shared library.
class Object {
public:
  using Symbol = ElfW(Sym);
  using Relocation = ElfW(Rela);

  explicit Object(const dl_phdr_info& info)
      : base_(info.dlpi_addr), path_(info.dlpi_name), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  // An entry in the dynamic loader's own list does not tell the object's segments. So an Object
  // that is made from such an entry can only be asked for definitions.
  explicit Object(const link_map& library)
      : base_(library.l_addr), path_(library.l_name), dynamic_(library.l_ld) {}

  bool operator==(const Object& other) const { return segments_.data() == other.segments_.data(); }

  [[nodiscard]] const char* path() const { return path_; }
  [[nodiscard]] bool is_program() const;
  [[nodiscard]] bool is_libc() const; // also true for a part of libc, such as libdl

  // Returns whether this object names `library` as a direct dependency (DT_NEEDED).
  [[nodiscard]] bool needs(const Object& library) const;

  // Returns whether the address lies in a loaded segment of this object that has all the
  // permissions in `flags`, such as PF_W.
  [[nodiscard]] bool holds(const void* address, unsigned flags = 0) const;

  // Returns the start and the end of the loaded segment that holds the address, or two zeros.
  [[nodiscard]] std::pair<uintptr_t, uintptr_t> segment_around(const void* address) const;

  // Returns whether the address lies in the pages that the dynamic loader makes read-only once it
  // has relocated the object (RELRO).
  [[nodiscard]] bool is_in_relro(const void* address) const;

  // Turns an offset from the object's load address into a pointer.
  template <class T>
  [[nodiscard]] T* at(uintptr_t offset) const {
    return reinterpret_cast<T*>(base_ + offset); // NOLINT(performance-no-int-to-ptr)
  }

  // Returns the address of the symbol that this object exports as `name`, in any symbol version.
  // Returns null if the object does not export that name.
  [[nodiscard]] void* definition(std::string_view name) const;

  [[nodiscard]] const Symbol* symbols() const { return table<Symbol>(DT_SYMTAB); }
  [[nodiscard]] const char* strings() const { return table<char>(DT_STRTAB); }

  // These return the relocations through which the object refers to symbols: first those for
  // pointers in its data and its GOT, and then those for calls through its PLT.
  [[nodiscard]] std::span<const Relocation> data_references() const;
  [[nodiscard]] std::span<const Relocation> call_references() const;

private:
  [[nodiscard]] const ElfW(Phdr) * segment_of(const void* address) const;
  [[nodiscard]] const ElfW(Dyn) * dynamic() const;
  [[nodiscard]] uintptr_t entry(long tag) const;

  // Returns the table that the dynamic section's entry `tag` points to, or null. glibc has added
  // the load address to such entries. Under musl, and always in the vDSO, they are still offsets.
  template <class T>
  [[nodiscard]] const T* table(long tag) const {
    const uintptr_t value = entry(tag);
    return value == 0 ? nullptr : at<const T>(value < base_ ? value : value - base_);
  }

  uintptr_t base_;
  const char* path_;
  std::span<const ElfW(Phdr)> segments_;
  const ElfW(Dyn) * dynamic_ = nullptr; // null if it must be found in `segments_`
};

// Keeps a fork from happening while the shim searches the loaded objects.
//
// dl_iterate_phdr holds a lock of the dynamic loader, and glibc does not reset that lock in the
// child of a fork. If one thread forked while another was searching, the lock would stay held in
// the child, and the child's next dlopen would hang. So every search holds a SearchGuard. A fork
// waits until the running searches have ended, and new searches wait until the fork is over.
class SearchGuard {
public:
  SearchGuard();
  SearchGuard(const SearchGuard&) = delete;
  SearchGuard& operator=(const SearchGuard&) = delete;
  ~SearchGuard();
};

// The handlers for pthread_atfork. `hold_searches` runs before the fork, `resume_searches` runs
// after it in the parent, and `resume_searches_in_child` in the child.
void hold_searches();
void resume_searches();
void resume_searches_in_child();

// Returns the first object, in the order of loading, for which `matches` returns true. `matches`
// runs under the dynamic loader's lock.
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

// Returns the object that is mapped at the address. Returns nothing for other memory, such as the
// heap.
std::optional<Object> object_at(const void* address);

// Returns the C library's own function `name`, even if another library has replaced it. Returns
// null if the C library has no such function.
void* libc_function(std::string_view name);

} // namespace gpubind
