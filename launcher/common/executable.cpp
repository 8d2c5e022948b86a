#include "common/executable.hpp"

#include <cstring>
#include <elf.h>
#include <sys/mman.h>

namespace gpubind {
namespace {

// Reads an ELF file that is in memory. The file may be damaged, so every read checks its bounds,
// and anything past the end of the file reads as empty or zero.
class ElfFile {
public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), header_(read<Elf64_Ehdr>(bytes, 0)) {
    for (size_t at = 0; is_64_bit() && at < header_.e_phnum; ++at)
      if (const Elf64_Phdr header = segment(at); header.p_type == PT_DYNAMIC)
        dynamic_ = part(bytes_, header.p_offset, header.p_filesz);
      else if (header.p_type == PT_INTERP)
        has_loader_ = true;
  }

  [[nodiscard]] bool is_static() const { return is_64_bit() && !has_loader_; }

  // Calls `visit` with the value of each entry of the dynamic section that has this tag.
  template <class Visit>
  void for_each_entry(Elf64_Sxword tag, Visit visit) const {
    for (size_t at = 0; read<Elf64_Dyn>(dynamic_, at).d_tag != DT_NULL; ++at)
      if (const auto entry = read<Elf64_Dyn>(dynamic_, at); entry.d_tag == tag)
        visit(entry.d_un.d_val);
  }

  // Returns the dynamic string table. It holds the names of the libraries that the program links,
  // and of the symbols that it imports or exports, each followed by a NUL. `strip` does not remove
  // this table.
  [[nodiscard]] std::string_view dynamic_strings() const {
    uint64_t address = 0;
    uint64_t size = 0;
    for_each_entry(DT_STRTAB, [&](uint64_t value) { address = value; });
    for_each_entry(DT_STRSZ, [&](uint64_t value) { size = value; });
    for (size_t at = 0; size > 0 && at < header_.e_phnum; ++at)
      if (const Elf64_Phdr header = segment(at);
          header.p_type == PT_LOAD && address - header.p_vaddr < header.p_filesz)
        return part(bytes_, address - header.p_vaddr + header.p_offset, size);
    return {};
  }

  // Returns the section .rodata, which holds the program's string constants.
  [[nodiscard]] std::string_view constants() const {
    const auto section = [&](size_t at) {
      return read<Elf64_Shdr>(part(bytes_, header_.e_shoff), at);
    };
    const std::string_view names = part(bytes_, section(header_.e_shstrndx).sh_offset);
    for (size_t at = 0; at < header_.e_shnum; ++at)
      if (const Elf64_Shdr header = section(at); string_at(names, header.sh_name) == ".rodata")
        return part(bytes_, header.sh_offset, header.sh_size);
    return {};
  }

  static std::string_view string_at(std::string_view table, uint64_t offset) {
    std::string_view rest = part(table, offset);
    return take_field(rest, '\0');
  }

private:
  static std::string_view part(std::string_view bytes, uint64_t offset,
                               uint64_t size = UINT64_MAX) {
    bytes.remove_prefix(std::min<uint64_t>(offset, bytes.size()));
    return {bytes.data(), std::min<uint64_t>(size, bytes.size())};
  }

  template <class T>
  static T read(std::string_view array, size_t index) {
    T item{};
    if (const std::string_view bytes = part(array, index * sizeof item);
        bytes.size() >= sizeof item)
      std::memcpy(&item, bytes.data(), sizeof item);
    return item;
  }

  [[nodiscard]] bool is_64_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS64; }
  [[nodiscard]] Elf64_Phdr segment(size_t at) const {
    return read<Elf64_Phdr>(part(bytes_, header_.e_phoff), at);
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
  std::string_view dynamic_;
  bool has_loader_ = false;
};

// Returns whether `symbol` is some spelling of `function`. Fortran compilers change the case of a
// name and add a suffix, as in `mpi_comm_split_type_f08_`. We also allow a leading P, because the
// linker may store `MPI_Comm_split_type` only as the tail of `PMPI_Comm_split_type`.
bool names_function(std::string_view symbol, std::string_view function) {
  if (symbol.starts_with('p') || symbol.starts_with('P'))
    symbol.remove_prefix(1);
  return symbol.size() >= function.size() &&
         equal_ignoring_case({symbol.data(), function.size()}, function);
}

// Returns whether CUDA's runtime is linked into the program statically, as nvcc and CMake do by
// default. The program then contains the names of the runtime's error codes.
bool has_static_runtime(const ElfFile& file) {
  return contains(file.constants(), "cudaErrorInsufficientDriver");
}

Facts facts_of(const ElfFile& file, std::string_view added) {
  const std::string_view strings = file.dynamic_strings();
  Facts facts;
  bool has_shared_runtime = false;
  file.for_each_entry(DT_NEEDED, [&](uint64_t offset) {
    const std::string_view library = ElfFile::string_at(strings, offset);
    facts = facts | facts_of_name(library, {}, added);
    has_shared_runtime = has_shared_runtime || base_name(library).starts_with("libcudart");
  });
  // A program that picks its GPU by its rank must see all the GPUs. If rank 1 saw only one, OpenMP
  // would take device 1 to mean the host, and OpenACC would stop with an error.
  bool picks_by_rank = facts.has(Fact::counts_devices);
  bool finds_local_rank = false;
  for (std::string_view rest = strings; !picks_by_rank && !rest.empty();) {
    const std::string_view symbol = take_field(rest, '\0');
    picks_by_rank = sets_offload_device(symbol);
    finds_local_rank = finds_local_rank || names_function(symbol, "mpi_comm_split_type");
  }
  // A program that imports MPI_Comm_split_type probably finds its local rank that way, and uses the
  // rank as a device number. If it calls a shared CUDA runtime, the shim can translate that number
  // to the rank's own GPU. A static runtime rejects the number before the shim sees it, so in that
  // case the program must see all the GPUs.
  if (picks_by_rank || (finds_local_rank && !has_shared_runtime && has_static_runtime(file)))
    facts = facts | Facts{Fact::counts_devices};
  return facts & Facts{Fact::counts_devices, Fact::sets_threads};
}

// Maps the file into memory, and returns the result of calling `query` on it. Returns a default
// value if the file cannot be mapped.
template <class Query>
auto query_elf_file(int file, size_t size, Query query) {
  decltype(query(ElfFile(""))) answer{};
  if (void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0); bytes != MAP_FAILED) {
    answer = query(ElfFile({static_cast<const char*>(bytes), size}));
    munmap(bytes, size);
  }
  return answer;
}

} // namespace

Facts facts_of_executable(int file, size_t size, std::string_view added) {
  return query_elf_file(file, size, [&](const ElfFile& elf) { return facts_of(elf, added); });
}

bool sets_offload_device(std::string_view symbol) {
  return names_function(symbol, "omp_set_default_device") ||
         names_function(symbol, "acc_set_device_num");
}

bool is_static_executable(int file, size_t size) {
  return query_elf_file(file, size, [](const ElfFile& elf) { return elf.is_static(); });
}

} // namespace gpubind
