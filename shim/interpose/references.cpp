#include "interpose/references.hpp"

#include "interpose/bypass.hpp"
#include "interpose/loader.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

namespace gpubind {
namespace {

#if defined(__x86_64__)
constexpr unsigned pointer_in_data = R_X86_64_64;
constexpr unsigned pointer_in_table = R_X86_64_GLOB_DAT;
constexpr unsigned call_slot = R_X86_64_JUMP_SLOT;
#else
constexpr unsigned pointer_in_data = R_AARCH64_ABS64;
constexpr unsigned pointer_in_table = R_AARCH64_GLOB_DAT;
constexpr unsigned call_slot = R_AARCH64_JUMP_SLOT;
#endif

// The linker defines these two symbols at the start of the shim and at the end of its code.
// NOLINTBEGIN(bugprone-reserved-identifier,modernize-avoid-c-arrays)
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[];
extern "C" __attribute__((visibility("hidden"))) const char _etext[];
// NOLINTEND(bugprone-reserved-identifier,modernize-avoid-c-arrays)

// The place where the loader has stored a symbol's address. It is declared as packed because a
// pointer inside a packed structure need not be aligned.
struct __attribute__((packed)) Slot {
  const void* value;
};

// Stores `value` in the slot. If the loader has already made the page read-only, it is made
// writable for that moment. A slot in a segment that was never writable is left as it is.
void write_slot(const Object& object, Slot* slot, const void* value) {
  const uintptr_t page_size = getauxval(AT_PAGESZ);
  char* page = reinterpret_cast<char*>(slot) - reinterpret_cast<uintptr_t>(slot) % page_size;
  const size_t size = reinterpret_cast<char*>(slot + 1) - page;
  const bool read_only = object.is_in_relro(slot);
  if (!object.holds(slot, PF_W) || (read_only && mprotect(page, size, PROT_READ | PROT_WRITE) != 0))
    return;
  slot->value = value;
  if (read_only)
    mprotect(page, size, PROT_READ);
}

// Returns whether the shim is the first object that defines `name`. If so, the loader will bind a
// lazy call to the shim when the call is first made.
bool shim_comes_first(const char* name) {
  const auto first =
      find_object([&](const Object& object) { return object.definition(name) != nullptr; });
  return first && first->holds(__ehdr_start);
}

// Binds one reference again, if it leads to the shim and should not.
__attribute__((noinline)) void rebind_reference(const Object& object,
                                                const Object::Relocation& reference,
                                                const Object::Symbol& symbol, const char* name) {
  const Backend* backend = backend_of(name);
  auto* slot = object.at<Slot>(reference.r_offset);
  // The reference leads to the shim if its slot points there. The slot of a lazy call that is not
  // bound yet still points into the object's own PLT, so there the search order decides.
  if (backend == nullptr || !backend->has_hook(name) ||
      (!is_in_shim(slot->value) && !(object.holds(slot->value) && shim_comes_first(name))))
    return;
  const void* without_shim = next_definition(name, slot);
  const bool is_call = ELF64_R_TYPE(reference.r_info) == call_slot;
  // If there is another definition, bind to it in three cases: the object defines the name itself
  // (a library's calls to itself are never hooked), the definition is unrelated to the API, or the
  // object must bypass the shim. If there is none, only a weak pointer changes, and becomes null.
  if (without_shim != nullptr
          ? object.holds(without_shim) || !is_worth_hooking(*backend, without_shim) ||
                must_bypass_shim(slot)
          : ELF64_ST_BIND(symbol.st_info) == STB_WEAK && !is_call)
    write_slot(object, slot, without_shim);
}

} // namespace

GPUBIND_EARLY bool is_in_shim(const void* address) {
  return address >= __ehdr_start && address < _etext;
}

void rebind_references(const Object& object) {
  const Object::Symbol* symbols = object.symbols();
  const char* strings = object.strings();
  for (const auto references : {object.data_references(), object.call_references()})
    for (const Object::Relocation& reference : references) {
      const unsigned kind = ELF64_R_TYPE(reference.r_info);
      const bool is_pointer = kind == pointer_in_data || kind == pointer_in_table;
      // A pointer is already bound, so its value shows cheaply whether it leads to the shim. A call
      // may be bound lazily, so it can only be judged by its symbol's name.
      if (is_pointer ? !is_in_shim(object.at<Slot>(reference.r_offset)->value) : kind != call_slot)
        continue;
      const Object::Symbol& symbol = symbols[ELF64_R_SYM(reference.r_info)];
      if (backend_of(strings + symbol.st_name) != nullptr)
        rebind_reference(object, reference, symbol, strings + symbol.st_name);
    }
}

} // namespace gpubind
