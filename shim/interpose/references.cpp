#include "interpose/references.hpp"

#include "interpose/loader.hpp"
#include "interpose/neighbours.hpp"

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

// The linker's bounds of the shim's code.
// NOLINTBEGIN(bugprone-reserved-identifier,modernize-avoid-c-arrays)
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[];
extern "C" __attribute__((visibility("hidden"))) const char _etext[];
// NOLINTEND(bugprone-reserved-identifier,modernize-avoid-c-arrays)

// A packed structure may hold a pointer at any address.
struct __attribute__((packed)) Slot {
  const void* value;
};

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

// Whether a call that is not yet bound will be bound to the shim.
bool shim_comes_first(const char* name) {
  const auto first =
      find_object([&](const Object& object) { return object.definition(name) != nullptr; });
  return first && first->holds(__ehdr_start);
}

__attribute__((noinline)) void rebind_reference(const Object& object,
                                                const Object::Relocation& reference,
                                                const Object::Symbol& symbol, const char* name) {
  const Backend* backend = backend_of(name);
  auto* slot = object.at<Slot>(reference.r_offset);
  if (backend == nullptr || !backend->has_hook(name) ||
      (!is_in_shim(slot->value) && !(object.holds(slot->value) && shim_comes_first(name))))
    return;
  const void* without_shim = next_definition(name, slot);
  const bool is_call = ELF64_R_TYPE(reference.r_info) == call_slot;
  // A library's calls to itself pass no hook.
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

void mend_references(const Object& object) {
  const Object::Symbol* symbols = object.symbols();
  const char* strings = object.strings();
  for (const auto references : {object.data_references(), object.call_references()})
    for (const Object::Relocation& reference : references) {
      const unsigned kind = ELF64_R_TYPE(reference.r_info);
      const bool is_pointer = kind == pointer_in_data || kind == pointer_in_table;
      // A pointer's value tells at once. A call may be bound lazily, so its name must be read.
      if (is_pointer ? !is_in_shim(object.at<Slot>(reference.r_offset)->value) : kind != call_slot)
        continue;
      const Object::Symbol& symbol = symbols[ELF64_R_SYM(reference.r_info)];
      if (backend_of(strings + symbol.st_name) != nullptr)
        rebind_reference(object, reference, symbol, strings + symbol.st_name);
    }
}

} // namespace gpubind
